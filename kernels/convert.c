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

void weight_rows_to_floats(float *to, const Weight *weight, int first_row, int row_count) {
    size_t columns = weight->columns;
    const uint8_t *from = weight->data;
    from += first_row * columns * dtype_size(weight->type);
    if (weight->type != DTYPE_FP8) {
        widen(to, from, weight->type, row_count * columns, 1);
        return;
    }
    const float *scale = weight->scales + (size_t)first_row * divide_up(weight->columns, FP8_BLOCK);
    for (int row = 0; row < row_count; row++, to += columns, from += columns) {
        for (int first = 0; first < weight->columns; first += FP8_BLOCK) {
            int count = min_int(FP8_BLOCK, weight->columns - first);
            widen(to + first, from + first, DTYPE_FP8, count, *scale++);
        }
    }
}
