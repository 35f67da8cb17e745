// The target's states before its final norm, and the `states` folder that keeps them between runs.
#pragma once

#include "sim/engine/engine.h"
#include "sim/spec/saved_states.h"

// How many positions of a trace have a state: all but the last, or none if it has no output.
int trace_state_count(const Trace *trace);

bool states_allocate(States *states, const Job *job, Error *err);
bool states_save(States *states, const Job *job, Error *err);
// Leaves `states` empty if the folder has none of this model, traces and type.
bool states_read(States *states, const Job *job, Error *err);
// Takes those of any type, and fails if there are none.
bool states_read_any(States *states, const Job *job, Error *err);
bool states_check_saved(const Job *job, Error *err);
void states_free(States *states);
