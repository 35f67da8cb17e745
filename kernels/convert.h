// Conversions between fp32 and the narrow types. All round to nearest, ties to even.
#pragma once

#include "kernels/weight.h"

#include <math.h>
#include <string.h>

#define FP8_MAX 448.0f

HOST_AND_DEVICE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

HOST_AND_DEVICE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// An integer that orders as the value does, with -0 equal to 0.
HOST_AND_DEVICE uint32_t order_key(float value) {
    uint32_t bits = float_bits(value == 0 ? 0.0f : value);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

HOST_AND_DEVICE uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
    return (bits + ((1u << (shift - 1)) - 1) + (bits >> shift & 1)) >> shift;
}

// The bits of a finite, non-negative value in a narrower format, which it must fit.
HOST_AND_DEVICE uint32_t narrow_magnitude(float magnitude, int mantissa_bits, int bias) {
    uint32_t bits = float_bits(magnitude), rebias = (uint32_t)(127 - bias) << 23;
    if (bits >= rebias + (1u << 23)) {
        return shift_to_nearest_even(bits - rebias, 23 - mantissa_bits);
    }
    // The last place of this power of two is one subnormal step, so the addition does the rounding.
    uint32_t anchor = rebias + ((uint32_t)(24 - mantissa_bits) << 23);
    return float_bits(magnitude + float_from_bits(anchor)) - anchor;
}

// The inverse. It has no branch and no subnormal operand, so that loops over it vectorise.
HOST_AND_DEVICE float widen_magnitude(uint32_t code, int mantissa_bits, int bias) {
    uint32_t rebias = (uint32_t)(127 - bias) << 23;
    uint32_t subnormal = 0u - (code < 1u << mantissa_bits);
    uint32_t bits = (code << (23 - mantissa_bits)) + rebias + (subnormal & 1u << 23);
    return float_from_bits(bits) - float_from_bits(subnormal & (rebias + (1u << 23)));
}

HOST_AND_DEVICE float bf16_to_float(uint16_t code) {
    return float_from_bits((uint32_t)code << 16);
}

HOST_AND_DEVICE uint16_t float_to_bf16(float value) {
    return value != value ? 0x7fc0 : (uint16_t)shift_to_nearest_even(float_bits(value), 16);
}

HOST_AND_DEVICE float fp16_to_float(uint16_t code) {
    uint32_t magnitude = code & 0x7fffu, not_finite = 0u - (magnitude >= 0x7c00u);
    return float_from_bits(float_bits(widen_magnitude(magnitude, 10, 15)) |
                           (not_finite & 0x7f800000u) | (code & 0x8000u) << 16);
}

HOST_AND_DEVICE uint16_t float_to_fp16(float value) {
    if (value != value) return 0x7e00;
    uint32_t magnitude = narrow_magnitude(fminf(fabsf(value), 65536.0f), 10, 15); // 2^16: infinity
    return (uint16_t)(magnitude | (float_bits(value) >> 16 & 0x8000u));
}

// e4m3 has no infinity, and one NaN of each sign.
HOST_AND_DEVICE float fp8_to_float(uint8_t code) {
    uint32_t magnitude = code & 0x7fu, not_a_number = 0u - (magnitude == 0x7fu);
    return float_from_bits(float_bits(widen_magnitude(magnitude, 3, 7)) |
                           (not_a_number & 0x7fc00000u) | (code & 0x80u) << 24);
}

// Saturates at FP8_MAX.
HOST_AND_DEVICE uint8_t float_to_fp8(float value) {
    if (value != value) return 0x7f;
    uint32_t magnitude = narrow_magnitude(fminf(fabsf(value), FP8_MAX), 3, 7);
    return (uint8_t)(magnitude | (float_bits(value) >> 24 & 0x80u));
}

// Inputs are rounded to FP8 in groups of FP8_BLOCK, each divided by this scale, as in vLLM's
// per_token_group_quant_fp8. `largest` is the group's largest magnitude.
HOST_AND_DEVICE float fp8_group_scale(float largest, bool power_of_two) {
    float scale = fmaxf(largest, 1e-10f) * (1 / FP8_MAX);
    return power_of_two ? float_from_bits((float_bits(scale) + 0x7fffffu) & 0x7f800000u) : scale;
}

enum { INT4_OFFSET = 8 };

// Saturates at ±7, so that random values keep their mean.
HOST_AND_DEVICE uint8_t float_to_int4(float value) {
    return (uint8_t)(rintf(fminf(fmaxf(value, -7), 7)) + INT4_OFFSET);
}

// Element `index` of an array of any type. `data` need not be aligned, as in a mapped file.
HOST_AND_DEVICE float load_as_float(const void *data, DType type, size_t index) {
    const uint8_t *bytes = (const uint8_t *)data;
    if (type == DTYPE_INT4) return (float)((bytes[index / 2] >> index % 2 * 4 & 15) - INT4_OFFSET);
    bytes += index * dtype_size(type);
    if (type == DTYPE_FP8) return fp8_to_float(*bytes);
    if (type == DTYPE_FP32) {
        float value;
        memcpy(&value, bytes, sizeof value);
        return value;
    }
    uint16_t code;
    memcpy(&code, bytes, sizeof code);
    return type == DTYPE_BF16 ? bf16_to_float(code) : fp16_to_float(code);
}

// Two INT4 values share a byte, so one thread writes both.
HOST_AND_DEVICE void store_from_float(void *data, DType type, size_t index, float value) {
    switch (type) {
    case DTYPE_FP32: ((float *)data)[index] = value; break;
    case DTYPE_BF16: ((uint16_t *)data)[index] = float_to_bf16(value); break;
    case DTYPE_FP16: ((uint16_t *)data)[index] = float_to_fp16(value); break;
    case DTYPE_FP8: ((uint8_t *)data)[index] = float_to_fp8(value); break;
    case DTYPE_INT4: {
        uint8_t *pair = (uint8_t *)data + index / 2, code = float_to_int4(value);
        *pair = (uint8_t)(index % 2 ? (*pair & 15) | code << 4 : (*pair & 0xf0) | code);
        break;
    }
    }
}

BEGIN_C_LINKAGE

// Whole arrays in host memory, on one thread. Narrow sources need not be aligned.
void convert_to_floats(float *to, const void *from, DType type, size_t count);
void convert_from_floats(void *to, DType type, const float *from, size_t count);
// Rows of a weight in host memory as dense fp32, with the scales multiplied in.
void weight_rows_to_floats(float *to, const Weight *weight, int first_row, int row_count);
// The same for part of one row. `first_column` starts a block.
void weight_columns_to_floats(float *to, const Weight *weight, int row, int first_column,
                              int count);
// What a weight with `fp8_inputs` multiplies in place of a row. `to` may be `from`.
void round_row_to_fp8(float *to, const float *from, int width, bool power_of_two);

END_C_LINKAGE
