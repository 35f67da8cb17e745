#pragma once

#include "kernels/cuda/common.cuh"

// Returns the sum of the earlier threads' values plus `total`, to which it adds all.
template <typename T> __device__ T running_sum(T value, T &total) {
    __shared__ T of_warp[WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    T through = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        T earlier = __shfl_up_sync(ALL_LANES, through, distance);
        if (lane >= distance) through += earlier;
    }
    __syncthreads();
    if (lane == WARP - 1) of_warp[warp] = through;
    __syncthreads();
    T before = total + through - value;
    for (int other = 0; other < (int)blockDim.x / WARP; other++) {
        if (other < warp) before += of_warp[other];
        total += of_warp[other];
    }
    return before;
}
