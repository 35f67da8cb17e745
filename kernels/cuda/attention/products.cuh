// The two products of attention. Either way a warp holds 16 queries, as mma_bf16's accumulators.
#pragma once

#include "kernels/cuda/attention/tiles.cuh"

constexpr int MMA_COLUMNS = 8, MMA_DEPTH = 16;

template <typename Shape> struct Fragments {
    float scores[Shape::KEYS / MMA_COLUMNS][4];
    uint32_t weights[Shape::KEYS / MMA_DEPTH][4];
    float sums[Shape::VALUE_WIDTH / MMA_COLUMNS][4];
};

// For Ampere and later. Products are complete when they return.
template <typename Shape> struct WarpProducts {
    static __device__ __forceinline__ void score(Fragments<Shape> &own, uint32_t queries,
                                                 uint32_t keys) {
        int lane = threadIdx.x % WARP, query = threadIdx.x / WARP * WARP_QUERIES + lane % 16;
#pragma unroll
        for (int i = 0; i < Shape::KEYS / 2; i++) own.scores[i / 4][i % 4] = 0;
#pragma unroll
        for (int vector = 0; vector < Shape::KEY_WIDTH / VECTOR; vector += 2) {
            uint32_t a[4], b[4];
            load_matrices(a, queries + tile_offset<Shape::QUERIES>(query, vector + lane / 16));
#pragma unroll
            for (int i = 0; i < Shape::KEYS / MMA_COLUMNS; i += 2) {
                int key = (i + lane / 16) * MMA_COLUMNS + lane % 8;
                load_matrices(b, keys + tile_offset<Shape::KEYS>(key, vector + lane / 8 % 2));
                mma_bf16(own.scores[i], a, b[0], b[1]);
                mma_bf16(own.scores[i + 1], a, b[2], b[3]);
            }
        }
    }

    static __device__ __forceinline__ void add_values(Fragments<Shape> &own, uint32_t values) {
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int step = 0; step < Shape::KEYS / MMA_DEPTH; step++) {
#pragma unroll
            for (int i = 0; i < Shape::VALUE_WIDTH / MMA_COLUMNS; i += 2) {
                uint32_t b[4];
                load_matrices_transposed(
                    b,
                    values + tile_offset<Shape::KEYS>(step * MMA_DEPTH + lane % 16, i + lane / 16));
                mma_bf16(own.sums[i], own.weights[step], b[0], b[1]);
                mma_bf16(own.sums[i + 1], own.weights[step], b[2], b[3]);
            }
        }
    }

    static __device__ __forceinline__ void publish_copies() {}
    static __device__ __forceinline__ void wait(Fragments<Shape> &) {}
    static __device__ __forceinline__ bool in_second_group() {
        return false;
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FOUR(use, at, i) use(at[i][0]), use(at[i][1]), use(at[i][2]), use(at[i][3])
#define BAND_SUMS(use, at)                                                                         \
    FOUR(use, at, 0), FOUR(use, at, 1), FOUR(use, at, 2), FOUR(use, at, 3), FOUR(use, at, 4),      \
        FOUR(use, at, 5), FOUR(use, at, 6), FOUR(use, at, 7)
#define BAND_PRODUCT                                                                               \
    "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, "   \
    "%9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, "    \
    "%27, %28, %29, %30, %31}, "

// For Hopper: four warps multiply together, straight from shared memory, in the background.
template <typename Shape> struct WarpgroupProducts {
    static_assert(Shape::KEYS == BAND);
    static constexpr int WARPS = 4;

    // Through a shuffle, from which the compiler learns that a whole warp agrees.
    static __device__ __forceinline__ bool in_second_group() {
        return __shfl_sync(ALL_LANES, threadIdx.x / (WARPS * WARP), 0);
    }

    static __device__ __forceinline__ uint64_t descriptor(uint32_t tile, int offset) {
        constexpr uint64_t swizzle_128 = 1ull << 62, eight_rows = 8 * BAND_ROW_BYTES / VECTOR_BYTES;
        return swizzle_128 | eight_rows << 32 |
               (tile % (1 << 18) / VECTOR_BYTES + offset / VECTOR_BYTES);
    }

    static __device__ __forceinline__ void score(Fragments<Shape> &own, uint32_t queries,
                                                 uint32_t keys) {
        if (in_second_group()) queries += WARPS * WARP_QUERIES * BAND_ROW_BYTES;
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int vector = 0; vector < Shape::KEY_WIDTH / VECTOR; vector += 2) {
            uint64_t a = descriptor(queries, tile_offset<Shape::QUERIES>(0, vector));
            uint64_t b = descriptor(keys, tile_offset<Shape::KEYS>(0, vector));
            if (vector == 0) {
                asm volatile(BAND_PRODUCT "%32, %33, 0, 1, 1, 0, 0;"
                             : BAND_SUMS("=f", own.scores)
                             : "l"(a), "l"(b));
            } else {
                asm volatile(BAND_PRODUCT "%32, %33, 1, 1, 1, 0, 0;"
                             : BAND_SUMS("+f", own.scores)
                             : "l"(a), "l"(b));
            }
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    static __device__ __forceinline__ void add_values(Fragments<Shape> &own, uint32_t values) {
        pin(own.sums);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int step = 0; step < Shape::KEYS / MMA_DEPTH; step++) {
#pragma unroll
            for (int vector = 0; vector < Shape::VALUE_WIDTH / VECTOR; vector += BAND_VECTORS) {
                const uint32_t(&a)[4] = own.weights[step];
                uint64_t b = descriptor(values, tile_offset<Shape::KEYS>(step * MMA_DEPTH, vector));
                asm volatile(BAND_PRODUCT "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                             : BAND_SUMS("+f", (own.sums + vector))
                             : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
            }
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    static __device__ __forceinline__ void publish_copies() {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    template <int COUNT> static __device__ __forceinline__ void pin(float (&registers)[COUNT][4]) {
#pragma unroll
        for (int i = 0; i < COUNT * 4; i++)
            asm volatile("" : "+f"(registers[i / 4][i % 4])::"memory");
    }

    static __device__ __forceinline__ void wait(Fragments<Shape> &own) {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(own.scores);
        pin(own.sums);
    }
};
#undef FOUR
#undef BAND_SUMS
#undef BAND_PRODUCT
#else
template <typename Shape> using WarpgroupProducts = WarpProducts<Shape>;
#endif
