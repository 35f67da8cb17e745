// Describes queries and bf16 cache entries to Hopper's copy engine.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"
#include "kernels/cuda/decode/splits.cuh"
#include "kernels/cuda/tensor_map.cuh"

#include <numeric>

constexpr int CHUNKS = ENTRY / CHUNK_WIDTH, ROPE_CHUNK = CHUNKS - 1;

// A box is as many entries of a tile as are sure to be consecutive in memory.
inline int box_entries_of(const PagedCache &cache) {
    return std::gcd(cache.page_size, TILE);
}

struct TensorBox {
    cuuint32_t groups, chunks, rows;
};

// Describes rows of ENTRY values as [group, chunk, row, column], the order that a box takes in a
// stage.
inline bool encode_map(CudaDevice *device, CUtensorMap *map, const void *data, cuuint64_t rows,
                       cuuint64_t group_rows, TensorBox box) {
    return encode_tensor_map(device, map, data,
                             {CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                              {CHUNK_WIDTH, group_rows, CHUNKS, rows / group_rows},
                              {ENTRY_BYTES, CHUNK_ROW_BYTES, group_rows * ENTRY_BYTES},
                              {CHUNK_WIDTH, box.rows, box.chunks, box.groups},
                              CU_TENSOR_MAP_L2_PROMOTION_L2_128B});
}
