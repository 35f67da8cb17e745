// Hopper's products of 64 rows by any of the column counts that the transposed kernel has.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"

// The other operands pose as results too, so that their numbers do not depend on the sums' count.
#define SUM(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_2 SUM(0), SUM(1)
#define SUMS_4 SUMS_2, SUM(2), SUM(3)
#define SUMS_6 SUMS_4, SUM(4), SUM(5)
#define SUMS_8 SUMS_6, SUM(6), SUM(7)
#define SUMS_10 SUMS_8, SUM(8), SUM(9)
#define NAMES_2 "%6, %7, %8, %9, %10, %11, %12, %13"
#define NAMES_4 NAMES_2 ", %14, %15, %16, %17, %18, %19, %20, %21"
#define NAMES_6 NAMES_4 ", %22, %23, %24, %25, %26, %27, %28, %29"
#define NAMES_8 NAMES_6 ", %30, %31, %32, %33, %34, %35, %36, %37"
#define NAMES_10 NAMES_8 ", %38, %39, %40, %41, %42, %43, %44, %45"
#define PRODUCT(BLOCKS, COLUMNS, TYPES, OPERANDS)                                                  \
    asm volatile("{ .reg .b64 a, b; mov.b64 a, {%0, %1}; mov.b64 b, {%4, %5};"                     \
                 "wgmma.mma_async.sync.aligned.m64n" #COLUMNS "k16.f32." TYPES " {" NAMES_##BLOCKS \
                 "}, " OPERANDS "; }"                                                              \
                 : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w), "+r"(b.low), "+r"(b.high),          \
                   SUMS_##BLOCKS)
#define DEFINE_PRODUCT(BLOCKS, COLUMNS)                                                            \
    template <Source SOURCE>                                                                       \
    __device__ __forceinline__ void add_product(float(&sums)[BLOCKS][4], uint4 a, Operand b) {     \
        if (SOURCE == Source::registers)                                                           \
            PRODUCT(BLOCKS, COLUMNS, "bf16.bf16", "{%0, %1, %2, %3}, b, 1, 1, 1, 0");              \
        if (SOURCE == Source::fp16_registers)                                                      \
            PRODUCT(BLOCKS, COLUMNS, "f16.f16", "{%0, %1, %2, %3}, b, 1, 1, 1, 0");                \
        if (SOURCE == Source::shared)                                                              \
            PRODUCT(BLOCKS, COLUMNS, "bf16.bf16", "a, b, 1, 1, 1, 0, 0");                          \
        if (SOURCE == Source::shared_transposed)                                                   \
            PRODUCT(BLOCKS, COLUMNS, "bf16.bf16", "a, b, 1, 1, 1, 1, 0");                          \
    }

// Of `a`, which is a fragment as for mma_bf16, or else an Operand in its first two words.
enum class Source { registers, fp16_registers, shared, shared_transposed };

// sums[64 × COLUMNS] += a[64×16] × b[COLUMNS × 16]ᵀ
DEFINE_PRODUCT(2, 16)
DEFINE_PRODUCT(4, 32)
DEFINE_PRODUCT(6, 48)
DEFINE_PRODUCT(8, 64)
DEFINE_PRODUCT(10, 80)

template <Source SOURCE, int BLOCKS>
__device__ __forceinline__ void add_product(float (&sums)[BLOCKS][4], Operand a, Operand b) {
    add_product<SOURCE>(sums, uint4{a.low, a.high, 0, 0}, b);
}

// Lets the registers of all products but the last committed group be used again.
__device__ __forceinline__ void wait_for_earlier_products() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// Completes fragments before their products begin, which the compiler would otherwise serialise.
template <int COUNT> __device__ __forceinline__ void pin(uint4 (&fragments)[COUNT]) {
#pragma unroll
    for (uint4 &a : fragments) asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w));
}
