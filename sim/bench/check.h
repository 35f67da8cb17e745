// Checks the results that a fixture's last layer left: every head of every row must be finite and
// written, and a sample of them must agree with attention in float64 on the same queries and cache.
#pragma once

#include "sim/bench/fixture.h"

// The relative L2 error that one head's result may have.
#define BF16_ERROR_LIMIT 1e-2
#define FP32_ERROR_LIMIT 1e-4

enum { CHECKED_HEADS = 8 }; // of each checked request

// `relative_error` is over the whole sample.
bool check_results(const Fixture *fixture, double *relative_error, Error *err);
