// One stage of a tiled product, for a warpgroup: sums += inputs[64, 64] × weights[128 n, 64]ᵀ.
// Both tiles have rows of 128 bytes whose 16-byte pieces are swizzled, which suits Hopper's
// warpgroup instruction and Ampere's matrix loads alike; both leave the sums in the same lanes.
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

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ uint64_t tile_descriptor(uint32_t address) {
    constexpr uint64_t swizzle_128 = 1ull << 62, stride = uint64_t{TILE_ALIGNMENT / 16} << 32;
    return swizzle_128 | stride | 1 << 16 | (address & 0x3ffff) / 16;
}

#define SLICE(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SLICES(i) SLICE(i), SLICE(i + 1), SLICE(i + 2), SLICE(i + 3)

__device__ __forceinline__ void multiply_panel(float (&sums)[PANEL_SLICES][4], uint32_t inputs,
                                               uint32_t weights) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "
                 "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, "
                 "%47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, "
                 "%62, %63}, "
                 "%64, %65, 1, 1, 1, 0, 0;"
                 : SLICES(0), SLICES(4), SLICES(8), SLICES(12)
                 : "l"(tile_descriptor(inputs)), "l"(tile_descriptor(weights)));
}

// Keeps the compiler from reading the sums before the wait.
__device__ __forceinline__ void pin_sums(float (&sums)[PANEL_SLICES][4]) {
    asm volatile("" : SLICES(0), SLICES(4), SLICES(8), SLICES(12)::"memory");
}

#undef SLICES
#undef SLICE

// Between a thread's writes to a tile and the barrier before its use.
__device__ __forceinline__ void publish_tile() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// `meanwhile()` runs while the tensor cores work.
template <int PANELS, typename Meanwhile>
__device__ __forceinline__ void multiply_stage(float (&sums)[PANELS][PANEL_SLICES][4],
                                               uint32_t inputs, uint32_t weights,
                                               Meanwhile meanwhile) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int byte = 0; byte < TILE_ROW_BYTES; byte += MMA_COLUMNS * sizeof(bf16)) {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            multiply_panel(sums[panel], inputs + byte,
                           weights + panel * PANEL_ROWS * TILE_ROW_BYTES + byte);
        }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    meanwhile();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) pin_sums(sums[panel]);
}

#else

__device__ __forceinline__ void publish_tile() {}

template <int PANELS, typename Meanwhile>
__device__ __forceinline__ void multiply_stage(float (&sums)[PANELS][PANEL_SLICES][4],
                                               uint32_t inputs, uint32_t weights,
                                               Meanwhile meanwhile) {
    meanwhile();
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

#endif
