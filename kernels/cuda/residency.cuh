// For kernels whose blocks wait for each other.
#pragma once

#include "kernels/cuda/device.cuh"

// Whether the blocks of a launch are sure to be resident together.
bool all_run_at_once(const void *kernel, LaunchShape shape);

// A wait of seconds can only be a fault, which then fails the launch instead of hanging the card.
constexpr int MAX_POLLS = 1 << 24;

// Counts to `last`, then from 0 again. Returns the count before, and publishes earlier writes.
__device__ __forceinline__ unsigned count_arrival(unsigned *counter, unsigned last) {
    unsigned before;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(last)
                 : "memory");
    return before;
}

template <typename Done>
__device__ __forceinline__ void poll_until(const unsigned *counter, Done done) {
#pragma unroll 1
    for (int polls = 0; polls < MAX_POLLS; polls++) {
        unsigned now;
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
        if (done(now)) return;
    }
    __trap();
}
