// The codes of an FP8 cache, on their way into it and to the tensor cores.
#pragma once

#include "kernels/cache_entry.h"
#include "kernels/cuda/common.cuh"

// Widened as below, the code of a NaN would pass for 480. So making one fails the device.
class CodeMaker {
    const char **failure;
    const char *message = "a key or value for the FP8 cache is not finite: the weights hold a NaN "
                          "or an infinity, or the activations overflow";

  public:
    explicit CodeMaker(const CudaDevice *device) : failure(device->kernel_failure) {}

    __device__ __forceinline__ uint8_t operator()(float value, float scale) const {
        if (isnan(value)) *failure = message;
        return entry_code(value, scale);
    }
};

// Selectors of two of a word's bytes, each extended by its sign.
constexpr uint32_t LOW_CODES = 0x9180, HIGH_CODES = 0xb3a2, EVEN_CODES = 0xa280, ODD_CODES = 0xb391;
constexpr float SHRINKAGE = 0x1p120f;

// Hides a shift from the compiler. A multiplication runs on units that are otherwise idle.
static __constant__ uint32_t FOUR_BITS_UP = 16;

// Conversion instructions are slow, and absent on Ampere. Moved into the bits of a bf16, a code is
// exact but SHRINKAGE times too small.
__device__ __forceinline__ uint32_t shrunken_pair(uint32_t word, uint32_t selector) {
    uint32_t bits;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(word), "r"(selector));
    return bits * FOUR_BITS_UP & 0x87f087f0;
}

__device__ __forceinline__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    __nv_bfloat162 product =
        __hmul2(reinterpret_cast<__nv_bfloat162 &>(a), reinterpret_cast<__nv_bfloat162 &>(b));
    return reinterpret_cast<uint32_t &>(product);
}

// The factors that take a shrunken pair to its values. A tile's scale is a power of two, so they
// are exact; for a latent above 57,344 they are infinite, and so fail the run.
__device__ __forceinline__ uint32_t restoring_factors(float first_scale, float second_scale) {
    return pack_bf16(first_scale * SHRINKAGE, second_scale * SHRINKAGE);
}

// Eight consecutive codes times their scale.
__device__ __forceinline__ uint4 widen_codes(uint2 codes, float scale) {
    auto pair = [factors = restoring_factors(scale, scale)](uint32_t word, uint32_t selector) {
        return multiply_pairs(shrunken_pair(word, selector), factors);
    };
    return {pair(codes.x, LOW_CODES), pair(codes.x, HIGH_CODES), pair(codes.y, LOW_CODES),
            pair(codes.y, HIGH_CODES)};
}
