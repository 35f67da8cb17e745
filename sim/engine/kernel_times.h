// Gathers kernels' times by phase, operation and kernel.
#pragma once

#include "base/record.h"
#include "kernels/device.h"

// A zeroed value is empty.
typedef struct {
    struct KernelSamples *items;
    size_t count, capacity;
} KernelTimes;

KernelTimeSink kernel_times_add; // its context is a KernelTimes
void kernel_times_record(KernelTimes *times, Record *record);
void kernel_times_free(KernelTimes *times);
