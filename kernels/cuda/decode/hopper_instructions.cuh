// The instructions that only Hopper has: barriers in shared memory, the copy engine and
// warpgroup products. Addresses are in the shared window.
#pragma once

#include "kernels/cuda/mma.cuh"

#include <cuda.h>

constexpr int WARPGROUP = 4 * WARP;

// Tells the compiler that all lanes agree, so that it may use the warp's uniform registers.
__device__ __forceinline__ int uniform(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

// True in one lane of the warp.
__device__ __forceinline__ bool elect_one() {
    int elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

__device__ __forceinline__ void barrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// Predicated, since a branch between products would make the compiler wait for them.
__device__ __forceinline__ void barrier_arrive_if(bool condition, uint32_t barrier) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0;"
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
                 "r"((int)condition)
                 : "memory");
}

// Arrives, and keeps the phase open until copies have delivered `bytes`.
__device__ __forceinline__ void barrier_expect(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

__device__ __forceinline__ bool barrier_passed(uint32_t barrier, int parity) {
    int passed;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "selp.b32 %0, 1, 0, p; }"
                 : "=r"(passed)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return passed;
}

template <int MAX_POLLS>
__device__ __forceinline__ void barrier_wait_or_trap(uint32_t barrier, int parity) {
    asm volatile("{ .reg .pred p; .reg .b32 polls; mov.b32 polls, 0;"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra.uni done;"
                 "add.s32 polls, polls, 1; setp.lt.s32 p, polls, %2; @p bra.uni again; trap;"
                 "done: }" ::"r"(barrier),
                 "r"(parity), "n"(MAX_POLLS)
                 : "memory");
}

__device__ __forceinline__ void barrier_wait(uint32_t barrier, int parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                 "@!p bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Makes this thread's writes to shared memory visible to products and copies.
__device__ __forceinline__ void fence_shared_writes() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The inverse of load_matrices_transposed.
__device__ __forceinline__ void store_matrices_transposed(uint32_t row_address, uint4 words) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
        : "memory");
}

template <int COUNT> __device__ __forceinline__ void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> __device__ __forceinline__ void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ __forceinline__ void prefetch_bytes(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// L2 policies, as createpolicy encodes them.
constexpr uint64_t EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

// From a tensor [group, chunk, row, column], starting at column 0.
__device__ __forceinline__ void copy_box(uint32_t to, const CUtensorMap *map, int group, int chunk,
                                         int row, uint32_t barrier, uint64_t policy) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {0, %2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(map), "r"(row), "r"(chunk), "r"(group), "r"(barrier), "l"(policy)
                 : "memory");
}

// Operands in shared memory are chunks of 64 rows by 64 values. A chunk consists of bands of eight
// rows, whose 16-byte vectors are swizzled.
constexpr int CHUNK_WIDTH = 64, CHUNK_ROW_BYTES = 128, CHUNK_BYTES = 64 * CHUNK_ROW_BYTES;
constexpr int BAND = 8, BAND_BYTES = BAND * CHUNK_ROW_BYTES;

// Distances in bytes.
struct ChunkLayout {
    int chunks_apart = CHUNK_BYTES, bands_apart = BAND_BYTES;

    __device__ __forceinline__ uint32_t offset(unsigned row, unsigned vector) const {
        return row / BAND * bands_apart + row % BAND * CHUNK_ROW_BYTES +
               (vector ^ row % BAND) * VECTOR_BYTES;
    }
};

// A strip is 64 rows by 16 values, as unswizzled 8×8 matrices.
constexpr int STRIP_BYTES = 64 * 2 * VECTOR_BYTES, MATRIX_BYTES = 8 * VECTOR_BYTES;

__device__ __forceinline__ uint32_t in_strip(int row, int vector) {
    return (row / 8 * 2 + vector) * MATRIX_BYTES + row % 8 * VECTOR_BYTES;
}

// A matrix descriptor. Its fields count in vectors.
struct Operand {
    uint32_t low, high;

    static __device__ __forceinline__ Operand chunks(uint32_t address, ChunkLayout layout) {
        constexpr uint32_t swizzle_128 = 1 << 30;
        return {address >> 4 & 0x3fff | layout.chunks_apart >> 4 << 16,
                layout.bands_apart >> 4 | swizzle_128};
    }
    static __device__ __forceinline__ Operand strip(uint32_t address) {
        return {address >> 4 & 0x3fff | MATRIX_BYTES >> 4 << 16, MATRIX_BYTES * 2 >> 4};
    }
    __device__ __forceinline__ Operand operator+(int bytes) const {
        return {low + (bytes >> 4), high};
    }
    __device__ __forceinline__ uint64_t descriptor() const {
        uint64_t both;
        asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "r"(high));
        return both;
    }
};

// Keeps the compiler from moving uses of accumulators across the start or end of their products.
template <int BLOCKS> __device__ __forceinline__ void pin(float (&sums)[BLOCKS][4]) {
#pragma unroll
    for (int i = 0; i < BLOCKS * 4; i++) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

__device__ __forceinline__ void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int BLOCKS> __device__ __forceinline__ void wait_for_products(float (&sums)[BLOCKS][4]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
}

#define SUMS_1(use, i) use(sums[i][0]), use(sums[i][1]), use(sums[i][2]), use(sums[i][3])
#define SUMS_4(use, i) SUMS_1(use, i), SUMS_1(use, i + 1), SUMS_1(use, i + 2), SUMS_1(use, i + 3)
#define SUMS_8(use, i) SUMS_4(use, i), SUMS_4(use, i + 4)
#define FIRST_32                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "        \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NEXT_96                                                                                    \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "                                 \
    "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "                                 \
    "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, "                                 \
    "%68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "                                 \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "                                 \
    "%92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, "                             \
    "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, "                     \
    "%116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// sums[64×64] = a[64×16] × b[64×16]ᵀ. Each warp holds 16 rows, as eight mma_bf16 accumulators.
__device__ __forceinline__ void multiply(float (&sums)[8][4], Operand a, Operand b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32 "}, "
                 "%32, %33, 0, 1, 1, 0, 0;"
                 : SUMS_8("=f", 0)
                 : "l"(a.descriptor()), "l"(b.descriptor()));
}

__device__ __forceinline__ void multiply_add(float (&sums)[8][4], Operand a, Operand b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32 "}, "
                 "%32, %33, 1, 1, 1, 0, 0;"
                 : SUMS_8("+f", 0)
                 : "l"(a.descriptor()), "l"(b.descriptor()));
}

// With `a` in registers, as for mma_bf16.
__device__ __forceinline__ void multiply_add(float (&sums)[8][4], const uint32_t (&a)[4],
                                             Operand b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_32 "}, "
                 "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                 : SUMS_8("+f", 0)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()));
}

// sums[64×256] += a[64×16] × b[16×256], where b lies across four chunks.
__device__ __forceinline__ void multiply_add(float (&sums)[32][4], Operand a, Operand b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" FIRST_32 ", " NEXT_96
                 "}, %128, %129, 1, 1, 1, 0, 1;"
                 : SUMS_8("+f", 0), SUMS_8("+f", 8), SUMS_8("+f", 16), SUMS_8("+f", 24)
                 : "l"(a.descriptor()), "l"(b.descriptor()));
}

__device__ __forceinline__ void multiply_add(float (&sums)[32][4], uint4 a, Operand b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" FIRST_32 ", " NEXT_96
                 "}, {%128, %129, %130, %131}, %132, 1, 1, 1, 1;"
                 : SUMS_8("+f", 0), SUMS_8("+f", 8), SUMS_8("+f", 16), SUMS_8("+f", 24)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b.descriptor()));
}

#undef SUMS_1
#undef SUMS_4
#undef SUMS_8
#undef FIRST_32
#undef NEXT_96
