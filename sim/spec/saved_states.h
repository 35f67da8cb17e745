// States of the target at every position that predicts a token: on the host, in the device's type,
// trace after trace. sim/scan/states.h keeps them between runs.
#pragma once

#include "sim/spec/options.h"

typedef struct {
    int tap;
    char *data;
    bool mapped;
    size_t lead_bytes; // of that file, before the data
} StatePlane;

// A zeroed value is empty.
typedef struct {
    StatePlane planes[1 + MAX_NUMBERS]; // the last layer's output, then the drafter's taps
    int count;
    size_t *first_rows;      // by trace, and then the total
    size_t row_bytes, bytes; // of one plane
} States;
