// FP8 weights, as the product kernels read them.
#pragma once

#include "kernels/cuda/common.cuh"

#include <cuda_fp8.h>

using fp8 = __nv_fp8_e4m3;

__device__ __forceinline__ const float *scales_of_row(const Weight &weight, int64_t row) {
    return weight.scales + row * divide_up(weight.columns, FP8_BLOCK);
}

// Eight FP8 weights times a scale below 256, as bf16. Conversion instructions are slow, and absent
// on Ampere, so this moves each weight's bits into a bf16, which is then 2^120 times too small. The
// scale makes up for that, and comes in two parts so that it keeps its precision.
__device__ __forceinline__ uint4 expand_fp8(uint2 bytes, float scale) {
    scale *= 0x1p120f;
    __nv_bfloat162 high = __float2bfloat162_rn(scale);
    __nv_bfloat162 low = __float2bfloat162_rn(scale - __low2float(high));
    auto pair = [&](uint32_t word, uint32_t selector) {
        uint32_t bits;
        asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(word), "r"(selector));
        bits = bits << 4 & 0x87f087f0;
        __nv_bfloat162 tiny = reinterpret_cast<__nv_bfloat162 &>(bits);
        __nv_bfloat162 scaled = __hfma2(tiny, high, __hmul2(tiny, low));
        return reinterpret_cast<uint32_t &>(scaled);
    };
    constexpr uint32_t first = 0x9180, second = 0xb3a2; // two bytes, each extended by its sign
    return {pair(bytes.x, first), pair(bytes.x, second), pair(bytes.y, first),
            pair(bytes.y, second)};
}
