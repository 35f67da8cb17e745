// A matrix of weights, in any of the types of tensor.h.
#pragma once

#include "kernels/tensor.h"

enum { WEIGHT_SCALE_LIMIT = 256 }; // the GPU's expansion overflows from that scale on

// A dense row-major matrix [rows, columns]; a product takes `columns` inputs to `rows` outputs.
// The CPU takes any type. CUDA takes its own, and in bf16 also FP8 with fp32 scales and INT4 with
// bf16 scales. It reads weights ahead of their turn, so after any writer but an upload or
// fill_random, wait before using them.
typedef struct {
    const void *data;
    const void *scales; // of a type with blocks: one for each, row-major, multiplied in
    DType type;
    int rows, columns;
    DType scale_type;
    int scale_shift;          // a block has 1 << scale_shift rows
    bool fp8_inputs;          // products round their inputs to FP8, by fp8_group_scale of convert.h
    bool power_of_two_inputs; // and with such scales
} Weight;

HOST_AND_DEVICE size_t weight_row_bytes(const Weight *weight) {
    return dtype_bytes(weight->type, weight->columns);
}

// The blocks across a row; 0 if the type has none.
HOST_AND_DEVICE int weight_row_scales(const Weight *weight) {
    int block = dtype_traits(weight->type).block;
    return block ? divide_up(weight->columns, block) : 0;
}

HOST_AND_DEVICE size_t weight_scale_count(const Weight *weight) {
    return (size_t)divide_up(weight->rows, 1 << weight->scale_shift) * weight_row_scales(weight);
}

// The index of a row's first scale.
HOST_AND_DEVICE size_t weight_first_scale(const Weight *weight, int64_t row) {
    return (size_t)(row >> weight->scale_shift) * weight_row_scales(weight);
}

// The weight without its first `rows` rows, which are whole blocks.
HOST_AND_DEVICE Weight weight_after(const Weight *weight, int rows) {
    Weight rest = *weight;
    rest.rows -= rows;
    rest.data = (const char *)weight->data + (size_t)rows * weight_row_bytes(weight);
    size_t skipped = dtype_bytes(weight->scale_type, weight_first_scale(weight, rows));
    if (rest.scales) rest.scales = (const char *)weight->scales + skipped;
    return rest;
}
