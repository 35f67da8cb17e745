// Warpgroup products of 64 weight rows by N input rows: sums (+)= weights × inputsᵀ, over 32 bytes
// of each input row. A warp holds 16 weight rows, as N / 8 results of mma_bf16.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"

// The sums are the last operands, so that the others' numbers do not depend on N.
#define NAMES_16 "%7, %8, %9, %10, %11, %12, %13, %14"
#define NAMES_32 NAMES_16 ", %15, %16, %17, %18, %19, %20, %21, %22"
#define NAMES_64                                                                                   \
    NAMES_32 ", %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38"
#define NAMES_96                                                                                   \
    NAMES_64 ", %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54"
#define NAMES_128                                                                                  \
    NAMES_96 ", %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70"
#define NAMES_160                                                                                  \
    NAMES_128 ", %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86"
#define SLICE(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SLICES(i) SLICE(i), SLICE(i + 1), SLICE(i + 2), SLICE(i + 3)
#define SUMS_16 SLICE(0), SLICE(1)
#define SUMS_32 SLICES(0)
#define SUMS_64 SUMS_32, SLICES(4)
#define SUMS_96 SUMS_64, SLICES(8)
#define SUMS_128 SUMS_96, SLICES(12)
#define SUMS_160 SUMS_128, SLICES(16)

#define WGMMA(N, shape_and_types, operands)                                                        \
    uint64_t a = weights.descriptor(), b = inputs.descriptor();                                    \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;"                                       \
                 "wgmma.mma_async.sync.aligned.m64n" #N shape_and_types " {" NAMES_##N             \
                 "}, " operands "; }"                                                              \
                 : "+l"(a), "+l"(b), "+r"(adds), "+r"(held.x), "+r"(held.y), "+r"(held.z),         \
                   "+r"(held.w), SUMS_##N)

#define DEFINE_PRODUCTS(N)                                                                         \
    __device__ __forceinline__ void multiply_bf16(float(&sums)[N / 8][4], Operand weights,         \
                                                  Operand inputs, int adds, uint4 held = {}) {     \
        WGMMA(N, "k16.f32.bf16.bf16", "%0, %1, add, 1, 1, 0, 0");                                  \
    }                                                                                              \
    __device__ __forceinline__ void multiply_fp8(float(&sums)[N / 8][4], Operand weights,          \
                                                 Operand inputs, int adds, uint4 held = {}) {      \
        WGMMA(N, "k32.f32.e4m3.e4m3", "%0, %1, add, 1, 1");                                        \
    }                                                                                              \
    /* With the weights in registers, as for mma_bf16. */                                          \
    __device__ __forceinline__ void multiply_held(                                                 \
        float(&sums)[N / 8][4], uint4 held, Operand inputs, int adds, Operand weights = {}) {      \
        WGMMA(N, "k16.f32.bf16.bf16", "{%3, %4, %5, %6}, %1, add, 1, 1, 0");                       \
    }

DEFINE_PRODUCTS(16)
DEFINE_PRODUCTS(32)
DEFINE_PRODUCTS(64)
DEFINE_PRODUCTS(96)
DEFINE_PRODUCTS(128)
DEFINE_PRODUCTS(160)

template <typename T> __device__ __forceinline__ T read_shared(uint32_t address) {
    return *(const T *)__cvta_shared_to_generic(address);
}

// Until only the last committed products are unfinished.
__device__ __forceinline__ void wait_for_earlier_products() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// From a tensor [band, gate or up, row, byte].
__device__ __forceinline__ void copy_weight_box(uint32_t to, const CUtensorMap *map, int byte,
                                                int row, int band, uint32_t barrier,
                                                uint64_t policy) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3, 0, %4}], [%5], %6;" ::"r"(to),
                 "l"(map), "r"(byte), "r"(row), "r"(band), "r"(barrier), "l"(policy)
                 : "memory");
}
