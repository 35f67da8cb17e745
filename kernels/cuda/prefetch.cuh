// Brings weights to L2 while a layer's small kernels leave the memory idle.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"

#include <algorithm>

// The start of each of a stack's matrices.
struct Prefetch {
    static constexpr int REQUEST_BYTES = 4096;
    static constexpr size_t MOST_BYTES = 30000000; // about what stays in a Hopper card's L2

    const char *data = nullptr;
    size_t matrix_bytes = 0;
    unsigned matrices = 1, requests = 0;

    Prefetch() = default;
    explicit Prefetch(const Weight &weight, unsigned matrices = 1)
        : data((const char *)weight.data),
          matrix_bytes(weight.rows / matrices * weight_row_bytes(&weight)), matrices(matrices) {
        if (!vector_aligned(data, matrix_bytes)) return;
        requests = std::min(matrix_bytes, MOST_BYTES / matrices) / REQUEST_BYTES * matrices;
    }

    // For one thread of each of the first `blocks` blocks, for as long as `goes_on()`.
    template <typename GoesOn>
    __device__ __forceinline__ void run(unsigned blocks, GoesOn goes_on) const {
#pragma unroll 1
        for (unsigned i = blockIdx.x; i < requests && blockIdx.x < blocks && goes_on();
             i += blocks) {
            prefetch_bytes(data + i % matrices * matrix_bytes + i / matrices * REQUEST_BYTES,
                           REQUEST_BYTES);
        }
    }
};
