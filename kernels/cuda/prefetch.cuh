// Brings weights to L2 while a layer's small kernels leave the memory idle.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"

#include <algorithm>

// The first chunks of each of a stack's matrices.
struct Prefetch {
    static constexpr int CHUNK_BYTES = 4096;
    static constexpr size_t MOST_BYTES = 30000000; // about what stays in a Hopper card's L2

    const char *data = nullptr;
    size_t matrix_bytes = 0;
    unsigned matrices = 1, chunks = 0;

    Prefetch() = default;
    explicit Prefetch(const Weight &weight, unsigned matrices = 1)
        : data((const char *)weight.data),
          matrix_bytes(weight.rows / matrices * weight_row_bytes(&weight)), matrices(matrices) {
        if (!vector_aligned(data, matrix_bytes)) return;
        chunks = std::min(matrix_bytes, MOST_BYTES / matrices) / CHUNK_BYTES * matrices;
    }

    // For one thread of each of the first `blocks` blocks, for as long as `goes_on()`.
    template <typename GoesOn>
    __device__ __forceinline__ void run(unsigned blocks, GoesOn goes_on) const {
#pragma unroll 1
        for (unsigned i = blockIdx.x; i < chunks && blockIdx.x < blocks && goes_on(); i += blocks) {
            prefetch_bytes(data + i % matrices * matrix_bytes + i / matrices * CHUNK_BYTES,
                           CHUNK_BYTES);
        }
    }
};
