// N adjacent values of a row, which move in one access and are read and made as floats.
#pragma once

#include "kernels/cuda/common.cuh"

#include <type_traits>

// bf16 values stay in pairs. As an array they would be taken apart as soon as they are loaded, so
// that each load waited for the one before.
template <typename T, int N> struct RowVector {
    static constexpr bool PAIRED = std::is_same_v<T, bf16> && N % 2 == 0;
    Packed<std::conditional_t<PAIRED, uint32_t, T>, PAIRED ? N / 2 : N> words;

    static __device__ __forceinline__ RowVector &at(const T *first) {
        return *(RowVector *)first;
    }

    // From the floats `value(i)`.
    template <typename Value> static __device__ __forceinline__ RowVector of(Value value) {
        RowVector vector;
#pragma unroll
        for (int i = 0; i < (PAIRED ? N / 2 : N); i++) {
            if constexpr (PAIRED) {
                vector.words.at[i] = pack_bf16(value(2 * i), value(2 * i + 1));
            } else {
                vector.words.at[i] = from_float<T>(value(i));
            }
        }
        return vector;
    }

    __device__ __forceinline__ float operator[](int i) const {
        if constexpr (PAIRED) {
            float2 pair = unpack_bf16(words.at[i / 2]);
            return i % 2 ? pair.y : pair.x;
        } else {
            return to_float(words.at[i]);
        }
    }
};
