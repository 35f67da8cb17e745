// Adds up a tile that several blocks have split. Partial sums are their own signal, which saves a
// fence and a flag: a slot holds zeros until it is written, a sum of 0 travels as -0, and the
// reader puts the zeros back.
#pragma once

#include "kernels/cuda/products/hopper/results.cuh"

constexpr uint32_t MINUS_ZERO = 1u << 31;

__device__ __forceinline__ void send_slice(uint4 *to, const float (&sums)[4]) {
    auto bits = [](float sum) { return __float_as_uint(sum) ? __float_as_uint(sum) : MINUS_ZERO; };
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to),
                 "r"(bits(sums[0])), "r"(bits(sums[1])), "r"(bits(sums[2])), "r"(bits(sums[3]))
                 : "memory");
}

// Adds `splits` partial sums, APART from each other, in order.
template <int APART>
__device__ __forceinline__ void gather_slice(float (&sums)[4], uint4 *from, int splits) {
    uint4 words[MOST_SPLITS];
    for (int polls = 0, missing = 1; missing; polls++) {
        if (polls == MAX_POLLS) __trap();
#pragma unroll
        for (int i = 0; i < MOST_SPLITS; i++) {
            uint4 &to = words[i] = {MINUS_ZERO, MINUS_ZERO, MINUS_ZERO, MINUS_ZERO};
            if (i >= splits) continue;
            asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                         : "l"(from + i * APART)
                         : "memory");
        }
        missing = 0;
#pragma unroll
        for (uint4 word : words) missing |= min(min(word.x, word.y), min(word.z, word.w)) == 0;
    }
#pragma unroll
    for (int i = 0; i < MOST_SPLITS; i++) {
        sums[0] += __uint_as_float(words[i].x), sums[1] += __uint_as_float(words[i].y);
        sums[2] += __uint_as_float(words[i].z), sums[3] += __uint_as_float(words[i].w);
        if (i < splits) from[i * APART] = {};
    }
}

// Without a queue, all the splits run at once, and each finishes a share of the slices. With one,
// only the last split can be sure that the others have been taken. Returns whether this one stored
// any.
template <int SLICES>
__device__ __forceinline__ bool store_split_tile(const float (&sums)[SLICES][4],
                                                 const ProductPlan &plan, const Item &item,
                                                 TileOutput output) {
    constexpr int slot_size = SLICES * MULTIPLYING_THREADS;
    int split = item.split, splits = item.splits;
    uint4 *slots = plan.partial_sums + (item.slot - split) * slot_size + threadIdx.x;
    int lane_rows = output.rows - threadIdx.x % 4 * 2, warp = threadIdx.x / WARP;
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
        if (SLICE_ROWS * slice < lane_rows)
            send_slice(slots + split * slot_size + slice * MULTIPLYING_THREADS, sums[slice]);
    }
    if (plan.queue && split < splits - 1) return false;
    output = from_weight_row(output, 16 * warp);
    int first = plan.queue ? 0 : (unsigned)(split + warp) % splits;
#pragma unroll 1
    for (int slice = first; SLICE_ROWS * slice < output.rows; slice += plan.queue ? 1 : splits) {
        float total[4] = {};
        gather_slice<slot_size>(total, slots + slice * MULTIPLYING_THREADS,
                                SLICE_ROWS * slice < lane_rows ? splits : 0);
        __syncwarp();
        if (output.in_runs) {
            store_transposed(output, slice, total);
        } else {
            store_slice(output, slice, total);
        }
    }
    return true;
}
