// Takes a tile's sums to the output. For each slice of input rows, a lane has two rows of two
// weight rows, which are 8 apart.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"
#include "kernels/cuda/products/hopper/wgmma.cuh"

// Barrier 0 is the whole block's.
__device__ __forceinline__ void sync_warpgroup(int warpgroup) {
    asm volatile("bar.sync %0, %1;" ::"r"(2 + warpgroup), "n"(WARPGROUP) : "memory");
}

// Syncs the multiplying threads, and tells whether any had `condition`.
__device__ __forceinline__ bool sync_multipliers(bool condition = false) {
    return sync_group_or<1, MULTIPLYING_THREADS>(condition);
}

// The rest of a tile's output, from a warp's 16 weight rows on.
__device__ __forceinline__ TileOutput from_weight_row(const TileOutput &output, int row) {
    return output.skip(output.gated ? row >> 1 : row);
}

// Needs `in_runs`. Transposed, 8 adjacent lanes have a whole sector of one row.
__device__ __forceinline__ void store_transposed(const TileOutput &output, int slice,
                                                 const float (&sums)[4]) {
    int lane = threadIdx.x % WARP, row = SLICE_ROWS * slice + lane / 8 * 2;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        uint32_t pair = transpose_matrix(pack_bf16(sums[i], sums[2 + i]));
        if (row + i < output.rows && lane % 8 * 2 < output.outputs)
            ((uint32_t *)output.row(row + i))[lane % 8] = pair;
    }
}

template <typename T>
__device__ __forceinline__ void store_one_by_one(const TileOutput &output, int slice,
                                                 const float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int row = SLICE_ROWS * slice + threadIdx.x % 4 * 2 + i % 2,
            column = threadIdx.x % WARP / 4 + i / 2 * 8;
        if (row < output.rows && column < output.outputs)
            put((T *)output.row(row) + column, sums[i], output.accumulate);
    }
}

__device__ __forceinline__ void store_gated(const TileOutput &output, int slice,
                                            const float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int row = SLICE_ROWS * slice + threadIdx.x % 4 * 2 + i, column = threadIdx.x % WARP / 4;
        bf16 value = from_float<bf16>(gated_value(sums[i], sums[2 + i]));
        if (row < output.rows && column < output.outputs) ((bf16 *)output.row(row))[column] = value;
    }
}

// Without `in_runs`.
__device__ __forceinline__ void store_slice(const TileOutput &output, int slice,
                                            const float (&sums)[4]) {
    if (output.gated) return store_gated(output, slice, sums);
    if (output.fp32) return store_one_by_one<float>(output, slice, sums);
    store_one_by_one<bf16>(output, slice, sums);
}

// Registers have no index, so the slices take turns at the front. That keeps the code short.
template <int SLICES>
__device__ __forceinline__ void store_in_turn(float (&sums)[SLICES][4], const TileOutput &output) {
    constexpr int turn = SLICES < 8 ? 1 : 2;
#pragma unroll 1
    for (int slice = 0; SLICE_ROWS * slice < output.rows; slice += turn) {
#pragma unroll
        for (int i = 0; i < turn; i++) store_slice(output, slice + i, sums[i]);
#pragma unroll
        for (int i = 0; i < 4 * (SLICES - turn); i++)
            sums[i / 4][i % 4] = sums[i / 4 + turn][i % 4];
    }
}

// Many rows must be stored in long runs. A warpgroup turns two slices at a time through shared
// memory, after which 16 adjacent threads have one row.
template <typename Layout, int SLICES>
__device__ __forceinline__ void turn_and_store(const float (&sums)[2][SLICES][4],
                                               const TileOutput &output, int warpgroup,
                                               uint32_t buffers) {
    constexpr int row_vectors = 2 * PANEL * sizeof(bf16) / VECTOR_BYTES;
    auto place = [](unsigned row, unsigned vector) {
        return (row * row_vectors + (vector ^ row % 8)) * VECTOR_BYTES;
    };
    unsigned thread = threadIdx.x % WARPGROUP, lane = thread % WARP;
    uint32_t written = place(lane / 16 * 8 + lane % 8, thread / WARP * 2 + lane / 8 % 2);
    int row = thread / row_vectors, vector = thread % row_vectors;
    int rows = 8 * vector < output.outputs ? output.rows - row : 0;
    buffers += warpgroup * Layout::TURN_BUFFERS * Layout::TURN_BYTES;
    sync_warpgroup(warpgroup); // the last tile has been read
#pragma unroll
    for (int slice = 0; slice < SLICES; slice += 2) {
        if (SLICE_ROWS * slice >= output.rows) break;
        uint32_t buffer = buffers + slice / 2 % Layout::TURN_BUFFERS * Layout::TURN_BYTES;
#pragma unroll
        for (int panel = 0; panel < 2; panel++) {
            const float *a = sums[panel][slice], *b = sums[panel][slice + 1];
            store_matrices_transposed(buffer + written + panel * PANEL * (int)sizeof(bf16),
                                      {pack_bf16(a[0], a[1]), pack_bf16(a[2], a[3]),
                                       pack_bf16(b[0], b[1]), pack_bf16(b[2], b[3])});
        }
        sync_warpgroup(warpgroup);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            uint4 run =
                read_shared<uint4>(buffer + place(row, vector) + i * Layout::TURN_BYTES / 2);
            if (SLICE_ROWS * (slice + i) < rows)
                ((uint4 *)output.row(SLICE_ROWS * (slice + i) + row))[vector] = run;
        }
    }
}

// `buffers` is the shared memory after the stages.
template <typename Layout, int SLICES>
__device__ __forceinline__ void store_tile(float (&sums)[Layout::PANELS][SLICES][4],
                                           const TileOutput &output, int warpgroup,
                                           uint32_t buffers) {
    int first = warpgroup * Layout::PANELS * PANEL, warp_row = first + threadIdx.x / WARP % 4 * 16;
    if (!output.in_runs) {
#pragma unroll
        for (int panel = 0; panel < Layout::PANELS; panel++) {
            store_in_turn(sums[panel], from_weight_row(output, warp_row + panel * PANEL));
        }
    } else if constexpr (Layout::PANELS == 2) {
        turn_and_store<Layout>(sums, output.skip(first), warpgroup, buffers);
    } else {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice > 0 && SLICE_ROWS * slice >= output.rows) break;
            store_transposed(output.skip(warp_row), slice, sums[0][slice]);
        }
    }
}
