// Lets the last block of a kernel finish the work of all, which saves a second launch.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/residency.cuh"

constexpr int RENDEZVOUS_COUNTERS = 128;
constexpr int RENDEZVOUS_PARTS = 1024;
constexpr int RENDEZVOUS_PARTIAL_SUMS = 1 << 19;

struct Rendezvous {
    unsigned arrived[RENDEZVOUS_COUNTERS];       // zero between kernels
    float4 parts[RENDEZVOUS_PARTS];              // for the blocks' results
    uint4 partial_sums[RENDEZVOUS_PARTIAL_SUMS]; // of split products; zero between kernels
};

// True in the last of `blocks` blocks to call it, which then sees what the others wrote before.
__device__ __forceinline__ bool last_to_arrive(unsigned *arrived, unsigned blocks) {
    __syncthreads();
    if (blocks == 1) return true;
    return __syncthreads_or(threadIdx.x == 0 && count_arrival(arrived, blocks - 1) == blocks - 1);
}
