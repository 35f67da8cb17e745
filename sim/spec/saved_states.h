// States of the target at every position that predicts a token: on the host, in the device's type,
// trace after trace. sim/scan/states.h computes them and keeps them between runs.
#pragma once

#include "base/portable.h"

// A zeroed value is empty.
typedef struct {
    char *data;
    size_t *first_rows; // by trace, and then the total
    size_t row_bytes, bytes;
    bool mapped;
} States;

static inline char *states_of(const States *states, size_t trace) {
    return states->data + states->first_rows[trace] * states->row_bytes;
}
