// The target's states that a job needs, and the `states` folder that keeps them between runs.
#pragma once

#include "sim/engine/engine.h"
#include "sim/spec/saved_states.h"

// How many positions of a trace have a state: all but the last, or none if it has no output.
int trace_state_count(const Trace *trace);

// With no data yet. Where the drafter has no taps, a scan saves those of the setting.
void states_lay_out(States *states, const Job *job, Numbers of_drafter);
bool states_check_taps(const Job *job, Numbers of_drafter, Error *err);
bool states_allocate(States *states, Error *err); // the planes that have no data
bool states_are_complete(const States *states);
// Maps the planes that the folder has of this model, these traces and this type.
bool states_read(States *states, const Job *job, Error *err);
bool states_save(const States *states, const Job *job, Error *err); // those that it lacks
char *states_path(const Job *job, int tap, Error *err);
// Lays them out, takes those of any type, and fails if there are none.
bool states_read_any(States *states, const Job *job, Numbers taps, Error *err);
bool states_check_saved(const Job *job, Error *err);
void states_free(States *states);
