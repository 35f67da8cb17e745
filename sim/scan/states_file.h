// One plane of saved states as a file. docs/store.md has the layout.
#pragma once

#include "sim/engine/engine.h"
#include "sim/spec/saved_states.h"

bool states_file_write(const char *path, const States *states, const StatePlane *plane,
                       const Job *job, Error *err);
// Takes the first release's files too, which hold only the states and their checksum.
bool states_file_map(const char *path, size_t bytes, StatePlane *plane, Error *err);
void states_file_unmap(const StatePlane *plane, size_t bytes);
