// Takes a tile's sums to the output: first across the blocks that split it, then across lanes.
#pragma once

#include "kernels/cuda/products/hopper/loaders.cuh"

// Partial sums are their own signal, which saves a fence and a flag: a slot holds zeros until it is
// written, a sum of 0 travels as -0, and the reader puts the zeros back.
template <int SLICES> __device__ __forceinline__ uint4 *slot_of(const ProductPlan &plan, int slot) {
    return plan.partial_sums + slot * SLICES * MULTIPLYING_THREADS + threadIdx.x;
}

template <int SLICES>
__device__ __forceinline__ void send_sums(const float (&sums)[SLICES][4], const ProductPlan &plan,
                                          const Item &item) {
    uint4 *to = slot_of<SLICES>(plan, item.slot);
    auto bits = [](float sum) { return __float_as_uint(sum) ? __float_as_uint(sum) : 1u << 31; };
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
        if (8 * slice + threadIdx.x % 4 * 2 >= item.work.rows) break;
        const float *sum = sums[slice];
        asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(
                         to + slice * MULTIPLYING_THREADS),
                     "r"(bits(sum[0])), "r"(bits(sum[1])), "r"(bits(sum[2])), "r"(bits(sum[3]))
                     : "memory");
    }
}

// The last split adds the others, in order. They were taken before it, so it cannot wait for ever.
template <int SLICES>
__device__ __forceinline__ void gather_sums(float (&sums)[SLICES][4], const ProductPlan &plan,
                                            const Item &item) {
    constexpr int most_loads = 12, batch = most_loads / SLICES, loads = batch * SLICES;
#pragma unroll 1
    for (int left = item.split; left > 0; left -= batch) {
        uint4 *from = slot_of<SLICES>(plan, item.slot - left), words[loads];
        auto wanted = [&](int i) {
            return i / SLICES < left && 8 * (i % SLICES) + threadIdx.x % 4 * 2 < item.work.rows;
        };
        for (int polls = 0, missing = 1; missing; polls++) {
            if (polls == MOST_POLLS) __trap();
#pragma unroll
            for (int i = 0; i < loads; i++) {
                uint4 &to = words[i] = {1u << 31, 1u << 31, 1u << 31, 1u << 31};
                if (!wanted(i)) continue;
                asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                             : "l"(from + i * MULTIPLYING_THREADS)
                             : "memory");
            }
            missing = 0;
#pragma unroll
            for (uint4 word : words) missing |= min(min(word.x, word.y), min(word.z, word.w)) == 0;
        }
#pragma unroll
        for (int i = 0; i < loads; i++) {
            float *sum = sums[i % SLICES];
            sum[0] += __uint_as_float(words[i].x), sum[1] += __uint_as_float(words[i].y);
            sum[2] += __uint_as_float(words[i].z), sum[3] += __uint_as_float(words[i].w);
            if (wanted(i)) from[i * MULTIPLYING_THREADS] = {};
        }
    }
    __syncwarp();
}

// Stores a warp's 16 weight rows, from `tile_row` on. A lane has few outputs of many rows, so 16
// rows at a time are turned through shared memory, after which a lane has a run of one row.
template <int SLICES>
__device__ __forceinline__ void store_panel(const float (&sums)[SLICES][4], float factor,
                                            const Product &product, const BlockWork &work,
                                            int tile_row, ProductShared &shared) {
    constexpr int run = 8;
    int lane = threadIdx.x % WARP, row = lane / 2, half = lane % 2;
    bool gated = product.gated;
    int output = work.first_output + (gated ? tile_row / 2 : tile_row + half * run);
    auto &turned = shared.turned[threadIdx.x / WARP];
    bf16 *to = (bf16 *)product.output.data + output_index(product, work, row, output);
    int64_t stride = product.output.stride;
    bool whole = !product.fp32_output && !product.accumulate && output + run <= product.outputs &&
                 ((uintptr_t)to | stride * sizeof(bf16)) % VECTOR_BYTES == 0;
#pragma unroll
    for (int slice = 0; slice < SLICES; slice += 2) {
        if (8 * slice >= work.rows) break;
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float upper = factor * sums[slice + i / 2][i % 2],
                  lower = factor * sums[slice + i / 2][2 + i % 2];
            float *place = &turned[i / 2 * 8 + lane % 4 * 2 + i % 2][lane / 4];
            place[0] = gated ? gated_value(upper, lower) : upper;
            place[run] = lower;
        }
        __syncwarp();
        const float *values = &turned[row][half * run];
        if (8 * slice + row >= work.rows || (gated && half)) continue;
        if (whole) {
            float4 a = *(const float4 *)values, b = *(const float4 *)(values + 4);
            *(uint4 *)(to + 8 * slice * stride) = {pack_bf16(a.x, a.y), pack_bf16(a.z, a.w),
                                                   pack_bf16(b.x, b.y), pack_bf16(b.z, b.w)};
            continue;
        }
#pragma unroll 1
        for (int i = 0; i < run; i++)
            store_output<bf16>(product, work, 8 * slice + row, output + i, values[i]);
    }
    __syncwarp();
}

// Each warp counts once for each tile.
__device__ __forceinline__ void count_progress(unsigned *progress) {
    if (threadIdx.x % WARP == 0) {
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(progress) : "memory");
    }
    __syncwarp();
}
