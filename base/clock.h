#pragma once

#include <time.h>

#define MICROSECONDS_PER_SECOND 1e6

// Monotonic; only differences mean anything.
static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
