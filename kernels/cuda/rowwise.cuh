// For kernels that give each row a block, and each thread N adjacent values at a time.
#pragma once

#include "kernels/cuda/common.cuh"

#include <initializer_list>
#include <type_traits>

constexpr int MAX_BLOCK_THREADS = 1024;

// Calls `body(T{}, lanes)`. `lanes()` is the constant N: a vector's worth where the width and all
// the views allow it, else 1.
template <typename Body>
void with_row_vectors(const CudaDevice *device, int width, std::initializer_list<View> views,
                      Body body) {
    with_type(device, [&](auto zero) {
        constexpr int lanes = VECTOR_BYTES / sizeof zero;
        bool wide = width % lanes == 0;
        for (View view : views) wide &= vector_aligned(view.data, view.stride * sizeof zero);
        if (wide) {
            body(zero, std::integral_constant<int, lanes>{});
        } else {
            body(zero, std::integral_constant<int, 1>{});
        }
    });
}

inline LaunchShape block_per_row(int rows, int width, int lanes) {
    return {rows, min_int(round_up(max_int(width / lanes, 1), WARP), MAX_BLOCK_THREADS)};
}

template <int N, typename T> __device__ __forceinline__ Packed<T, N> &packed_at(T *at) {
    return *(Packed<T, N> *)at;
}
