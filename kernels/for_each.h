// Runs a caller's own function on the device, so that policy needs no place in the back ends.
#pragma once

#include "kernels/device.h"

enum { MAX_FOR_EACH_BYTES = 384 };

// The function is called for each index below `count`, in any order or at once.
typedef struct {
    const char *label;
    void (*on_host)(const void *arguments, int index);
    void (*on_gpu)(Device *device, const void *arguments, int count); // launches it
    int count;
    uint64_t arguments[MAX_FOR_EACH_BYTES / sizeof(uint64_t)]; // by value, for graphs
} ForEachArgs;
