// How steady a run's clock was.
#pragma once

#include "base/table.h"

// The share of decode time that steps spent beyond 1.5 times the lower quartile of steps with like
// work. NAN where too few steps are alike, or the table of steps is NULL.
double stall_share(const Table *table);
