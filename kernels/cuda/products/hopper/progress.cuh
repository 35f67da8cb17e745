// Passes a group's rows from one product to a later one in the same launch. Each multiplying warp
// counts once for each tile. With FP8 inputs each tile counts once; the block that finishes the
// last one rounds the rows, and then its warps count.
#pragma once

#include "kernels/cuda/products/hopper/results.cuh"

__device__ __forceinline__ void round_group(const Product &product, RowGroup group) {
    constexpr int batch = 4, at_once = MULTIPLYING_THREADS / GROUP_LANES;
    unsigned blocks = divide_up(product.outputs, FP8_BLOCK), end = group.rows * blocks;
#pragma unroll 1
    for (unsigned first = threadIdx.x / GROUP_LANES; first < end; first += batch * at_once) {
        uint4 runs[batch];
        int rows[batch], columns[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
            unsigned block = min(first + i * at_once, end - 1);
            rows[i] = group.first_row + block / blocks;
            columns[i] = block % blocks * FP8_BLOCK + threadIdx.x % GROUP_LANES * ROUNDED_RUN;
            auto *from = (const uint4 *)(row_of<bf16>(product.output, rows[i]) + columns[i]);
            runs[i] = columns[i] < product.outputs ? __ldcg(from) : uint4{};
        }
#pragma unroll
        for (int i = 0; i < batch && first + i * at_once < end; i++) {
            const CodeRows &codes = product.rounded_output;
            RoundedRun run = round_run(reinterpret_cast<RowVector<bf16, ROUNDED_RUN> &>(runs[i]),
                                       codes.power_of_two);
            if (columns[i] < product.outputs) codes.store(rows[i], columns[i], run);
        }
    }
}

// By all the multiplying threads, once they have stored a tile.
template <bool FP8_INPUTS>
__device__ __forceinline__ void count_progress(const ProductPlan::Part &part,
                                               const TileWork &work) {
    unsigned *progress = part.product.progress + work.index;
    __syncwarp();
    if constexpr (FP8_INPUTS) {
        sync_multipliers();
        unsigned before = 0;
        if (threadIdx.x == 0) {
            asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                         : "=r"(before)
                         : "l"(progress)
                         : "memory");
        }
        if (!sync_multipliers(threadIdx.x == 0 && before == part.tiles - 1)) return;
        round_group(part.product, work);
        __syncwarp();
    }
    if (threadIdx.x % WARP == 0) {
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(progress) : "memory");
    }
}
