// Kernel durations from CUPTI, which serves one profile at a time in a process.
#pragma once

#include <cstdint>
#include <vector>

// False where CUPTI is absent, too old, or taken, as under compute-sanitizer or another profiler.
bool cupti_start();
// No other thread may be calling CUDA.
void cupti_stop();

// The kernels launched between these two carry the tag.
void cupti_push_tag(uint64_t tag);
void cupti_pop_tag();

// After a wait, adds each kernel's duration to microseconds[its tag], and forgets the kernel.
void cupti_collect(std::vector<double> &microseconds);
