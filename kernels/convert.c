#include "kernels/convert.h"

#include "kernels/vectorize.h"

// Inlined with a constant type, which leaves one loop without branches.
static inline __attribute__((always_inline)) void widen_as(float *to, const void *from, DType type,
                                                           size_t count, float scale) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) to[i] = load_as_float(from, type, i) * scale;
}

// A byte at a time, which vectorises.
static inline __attribute__((always_inline)) void widen_int4(float *to, const uint8_t *from,
                                                             size_t count, float scale) {
#pragma omp simd
    for (size_t i = 0; i < count / 2; i++) {
        to[2 * i] = load_as_float(from + i, DTYPE_INT4, 0) * scale;
        to[2 * i + 1] = load_as_float(from + i, DTYPE_INT4, 1) * scale;
    }
    if (count % 2) to[count - 1] = load_as_float(from, DTYPE_INT4, count - 1) * scale;
}

VECTORIZED static void widen(float *to, const void *from, DType type, size_t count, float scale) {
    switch (type) {
    case DTYPE_FP32: widen_as(to, from, DTYPE_FP32, count, scale); break;
    case DTYPE_BF16: widen_as(to, from, DTYPE_BF16, count, scale); break;
    case DTYPE_FP16: widen_as(to, from, DTYPE_FP16, count, scale); break;
    case DTYPE_FP8: widen_as(to, from, DTYPE_FP8, count, scale); break;
    case DTYPE_INT4: widen_int4(to, from, count, scale); break;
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
    DType type = weight->type;
    const uint8_t *from = weight->data;
    from += row * weight_row_bytes(weight) + dtype_bytes(type, first_column);
    int block = dtype_traits(type).block;
    if (!block) {
        widen(to, from, type, count, 1);
        return;
    }
    size_t scale = weight_first_scale(weight, row) + first_column / block;
    for (int done = 0; done < count; done += block) {
        widen(to + done, from + dtype_bytes(type, done), type, min_int(block, count - done),
              load_as_float(weight->scales, weight->scale_type, scale++));
    }
}

void weight_rows_to_floats(float *to, const Weight *weight, int first_row, int row_count) {
    if (!weight->scales) {
        widen(to, weight_after(weight, first_row).data, weight->type,
              (size_t)row_count * weight->columns, 1);
        return;
    }
    for (int row = 0; row < row_count; row++, to += weight->columns) {
        weight_columns_to_floats(to, weight, first_row + row, 0, weight->columns);
    }
}

void round_row_to_fp8(float *to, const float *from, int width, bool power_of_two) {
    for (int first = 0; first < width; first += FP8_BLOCK) {
        int end = min_int(first + FP8_BLOCK, width);
        float largest = 0;
        for (int i = first; i < end; i++) largest = fmaxf(largest, fabsf(from[i]));
        float scale = fp8_group_scale(largest, power_of_two);
        for (int i = first; i < end; i++)
            to[i] = fp8_to_float(float_to_fp8(from[i] / scale)) * scale;
    }
}
