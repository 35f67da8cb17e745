#include "kernels/convert.h"

#include "kernels/vectorize.h"

// Inlined with a constant type, which leaves one loop without branches.
static inline __attribute__((always_inline)) void widen_as(float *to, const void *from, DType type,
                                                           size_t count, float scale) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) to[i] = load_as_float(from, type, i) * scale;
}

VECTORIZED static void widen(float *to, const void *from, DType type, size_t count, float scale) {
    switch (type) {
    case DTYPE_FP32: widen_as(to, from, DTYPE_FP32, count, scale); break;
    case DTYPE_BF16: widen_as(to, from, DTYPE_BF16, count, scale); break;
    case DTYPE_FP16: widen_as(to, from, DTYPE_FP16, count, scale); break;
    case DTYPE_FP8: widen_as(to, from, DTYPE_FP8, count, scale); break;
    }
}

void convert_to_floats(float *to, const void *from, DType type, size_t count) {
    widen(to, from, type, count, 1);
}

VECTORIZED static void narrow_to_bf16(uint16_t *to, const float *from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) to[i] = float_to_bf16(from[i]);
}

void convert_from_floats(void *to, DType type, const float *from, size_t count) {
    if (type == DTYPE_BF16) {
        narrow_to_bf16(to, from, count);
        return;
    }
    for (size_t i = 0; i < count; i++) store_from_float(to, type, i, from[i]);
}

void weight_columns_to_floats(float *to, const Weight *weight, int row, int first_column,
                              int count) {
    const uint8_t *from = weight->data;
    from += ((size_t)row * weight->columns + first_column) * dtype_size(weight->type);
    if (weight->type != DTYPE_FP8) {
        widen(to, from, weight->type, count, 1);
        return;
    }
    const float *scales = weight->scales + (size_t)row * divide_up(weight->columns, FP8_BLOCK);
    for (int done = 0; done < count; done += FP8_BLOCK) {
        widen(to + done, from + done, DTYPE_FP8, min_int(FP8_BLOCK, count - done),
              scales[(first_column + done) / FP8_BLOCK]);
    }
}

void weight_rows_to_floats(float *to, const Weight *weight, int first_row, int row_count) {
    if (weight->type != DTYPE_FP8) {
        size_t first = (size_t)first_row * weight->columns * dtype_size(weight->type);
        widen(to, (const uint8_t *)weight->data + first, weight->type,
              (size_t)row_count * weight->columns, 1);
        return;
    }
    for (int row = 0; row < row_count; row++, to += weight->columns) {
        weight_columns_to_floats(to, weight, first_row + row, 0, weight->columns);
    }
}
