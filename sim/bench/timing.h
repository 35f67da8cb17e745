// Times a fixture by the device's clock. docs/bench.md gives the method.
#pragma once

#include "sim/bench/fixture.h"

enum { CELL_SAMPLES = 9 };

typedef struct {
    double call_us[CELL_SAMPLES]; // in the order taken; each is the mean over the layers
    double median_us, min_us, max_us;
} Timing;

// Failures stay with the device. The results left behind are the last layer's.
Timing time_attention(const Fixture *fixture);
Timing time_planner(const Fixture *fixture);
