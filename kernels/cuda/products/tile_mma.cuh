// One stage of a tiled product, for a warpgroup: sums += inputs[64, 64] × weights[128 n, 64]ᵀ.
// Both tiles have rows of 128 bytes, whose 16-byte pieces are swizzled.
#pragma once

#include "kernels/cuda/mma.cuh"

constexpr int WARPGROUP = 4 * WARP, WARPGROUP_ROWS = 64;
constexpr int STAGE_COLUMNS = 64, TILE_ROW_BYTES = 128, TILE_ALIGNMENT = 8 * TILE_ROW_BYTES;
constexpr int PANEL_ROWS = 128;              // of weights
constexpr int PANEL_SLICES = PANEL_ROWS / 8; // each is one mma_bf16 result
constexpr int MMA_COLUMNS = 16;

__device__ __forceinline__ uint32_t tile_offset(int row, int piece) {
    return row * TILE_ROW_BYTES + (piece ^ row % 8) * VECTOR_BYTES;
}

template <int PANELS>
__device__ __forceinline__ void multiply_stage(float (&sums)[PANELS][PANEL_SLICES][4],
                                               uint32_t inputs, uint32_t weights) {
    int lane = threadIdx.x % WARP, warp = threadIdx.x % WARPGROUP / WARP;
#pragma unroll
    for (int piece = 0; piece < TILE_ROW_BYTES / VECTOR_BYTES; piece += 2) {
        uint32_t a[4], b[4];
        load_matrices(a, inputs + tile_offset(16 * warp + lane % 16, piece + lane / 16));
#pragma unroll
        for (int slice = 0; slice < PANELS * PANEL_SLICES; slice += 2) {
            int row = 8 * (slice + lane / 16) + lane % 8;
            load_matrices(b, weights + tile_offset(row, piece + lane / 8 % 2));
            mma_bf16(sums[slice / PANEL_SLICES][slice % PANEL_SLICES], a, b[0], b[1]);
            mma_bf16(sums[slice / PANEL_SLICES][slice % PANEL_SLICES + 1], a, b[2], b[3]);
        }
    }
}
