// The target's state at every position that predicts a token, before the final norm: on the host,
// in the device's type, trace after trace. The `states` folder keeps them between runs.
#pragma once

#include "sim/engine/engine.h"

// A zeroed value is empty.
typedef struct {
    char *data;
    size_t *first_rows; // by trace, and then the total
    size_t row_bytes, bytes;
    bool mapped;
} States;

// How many positions of a trace have a state: all but the last, or none if it has no output.
int trace_state_count(const Trace *trace);
char *states_of(const States *states, size_t trace);

bool states_allocate(States *states, const Job *job, Error *err);
bool states_save(States *states, const Job *job, Error *err);
// Leaves `states` empty if the folder has none of this model, traces and type.
bool states_read(States *states, const Job *job, Error *err);
// Takes those of any type, and fails if there are none.
bool states_read_any(States *states, const Job *job, Error *err);
bool states_check_saved(const Job *job, Error *err);
void states_free(States *states);
