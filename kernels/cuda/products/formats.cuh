// The weights' types as the tensor-core kernels read them. `expand` turns the words that hold eight
// adjacent weights into bf16, with their scale multiplied in.
#pragma once

#include "kernels/convert.h"
#include "kernels/cuda/common.cuh"

using bf16x2 = __nv_bfloat162;

__device__ __forceinline__ bf16x2 as_pair(uint32_t bits) {
    return reinterpret_cast<bf16x2 &>(bits);
}

__device__ __forceinline__ uint32_t bits_of(bf16x2 pair) {
    return reinterpret_cast<uint32_t &>(pair);
}

// Each nibble of `selector` picks one of the eight bytes; with 8 added, that byte's sign.
__device__ __forceinline__ uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t bits;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(low), "r"(high), "r"(selector));
    return bits;
}

struct Bf16Weights {
    static constexpr int BITS = 16, BLOCK = 0;
    using Scale = float;

    static __device__ __forceinline__ uint4 expand(const uint32_t *words, Scale) {
        return {words[0], words[1], words[2], words[3]};
    }
};

// Conversion instructions are slow, and absent on Ampere, so a weight's bits are moved into a bf16,
// which is then SHRUNK times too small.
struct Fp8Weights {
    static constexpr int BITS = 8, BLOCK = FP8_BLOCK;
    static constexpr float SHRUNK = 0x1p120f;
    using Scale = float;

    // The scale comes in two parts, so that it keeps its precision.
    struct Factors {
        bf16x2 high, low;

        __device__ __forceinline__ explicit Factors(Scale scale)
            : high(__float2bfloat162_rn(scale * SHRUNK)),
              low(__float2bfloat162_rn(scale * SHRUNK - __low2float(high))) {}

        __device__ __forceinline__ uint32_t times(uint32_t pair) const {
            return bits_of(__hfma2(as_pair(pair), high, __hmul2(as_pair(pair), low)));
        }
    };

    // Weights 2 * pair and the next, of the eight.
    static __device__ __forceinline__ uint32_t shrunk_pair(uint32_t low, uint32_t high, int pair) {
        return pick_bytes(low, high, 0x9180 + 0x2222 * pair) << 4 & 0x87f087f0;
    }

    static __device__ __forceinline__ uint4 expand(const uint32_t *words, Scale scale) {
        Factors factors(scale);
        auto pair = [&](int i) { return factors.times(shrunk_pair(words[0], words[1], i)); };
        return {pair(0), pair(1), pair(2), pair(3)};
    }
};

// The bf16 with the bits n is n * 2^-133 up to n = 255, so a nibble needs no shift: one fused
// multiply-add gives (code - 8) * scale, rounded once, and SHRUNK times too small.
struct Int4Weights {
    static constexpr int BITS = 4, BLOCK = INT4_BLOCK;
    static constexpr float SHRUNK = 0x1p16f;
    using Scale = bf16;

    struct Factors {
        bf16x2 step, offset;

        __device__ __forceinline__ explicit Factors(Scale scale)
            : step(__hmul2(__bfloat162bfloat162(scale), as_pair(0x78007a00))),     // 2^117, 2^113
              offset(__hmul2(__bfloat162bfloat162(scale), as_pair(0xb900b900))) {} // -8 / SHRUNK

        // Weights 2 * pair and the next, of the word's eight.
        __device__ __forceinline__ uint32_t shrunk_pair(uint32_t word, int pair) const {
            uint32_t codes = pick_bytes(word, 0, 0x0101 * pair) & 0x00f0000f;
            return bits_of(__hfma2(as_pair(codes), step, offset));
        }
    };

    static __device__ __forceinline__ uint4 expand(const uint32_t *words, Scale scale) {
        Factors factors(scale);
        auto pair = [&](int i) {
            return bits_of(
                __hmul2(as_pair(factors.shrunk_pair(words[0], i)), __float2bfloat162_rn(SHRUNK)));
        };
        return {pair(0), pair(1), pair(2), pair(3)};
    }
};

// Returns `choose(Format{})`, for a type that the tensor cores take.
template <typename Choose> auto with_format(DType type, Choose choose) {
    if (type == DTYPE_FP8) return choose(Fp8Weights{});
    return type == DTYPE_INT4 ? choose(Int4Weights{}) : choose(Bf16Weights{});
}

template <typename Format> __host__ __device__ constexpr int64_t bytes_of(int64_t weights) {
    return weights * Format::BITS / 8;
}

template <typename Format>
__device__ __forceinline__ const typename Format::Scale *scales_of_row(const Weight &weight,
                                                                       int64_t row) {
    if constexpr (Format::BLOCK == 0) {
        return nullptr;
    } else {
        return (const typename Format::Scale *)weight.scales +
               (row >> weight.scale_shift) * divide_up(weight.columns, Format::BLOCK);
    }
}
