#include "kernels/convert.h"

#include <criterion/criterion.h>

TestSuite(convert, .timeout = 30);

typedef struct {
    DType type;
    int mantissa_bits, bias;
    uint32_t largest, sign; // codes
} Format;

static const Format formats[] = {
    {.type = DTYPE_BF16, .mantissa_bits = 7, .bias = 127, .largest = 0x7f7f, .sign = 0x8000},
    {.type = DTYPE_FP16, .mantissa_bits = 10, .bias = 15, .largest = 0x7bff, .sign = 0x8000},
    {.type = DTYPE_FP8, .mantissa_bits = 3, .bias = 7, .largest = 0x7e, .sign = 0x80},
};

static double defined_value(const Format *format, uint32_t code) {
    int exponent = (int)(code >> format->mantissa_bits), one = 1 << format->mantissa_bits;
    return ldexp((int)code % one + (exponent ? one : 0),
                 max_int(exponent, 1) - format->bias - format->mantissa_bits);
}

static float decode(const Format *format, uint16_t code) {
    float value;
    convert_to_floats(&value, &code, format->type, 1);
    return value;
}

static uint32_t encode(const Format *format, float value) {
    uint16_t code = 0;
    convert_from_floats(&code, format->type, &value, 1);
    return code;
}

Test(convert, every_finite_code_has_its_defined_value_and_comes_back) {
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++) {
        for (uint32_t code = 0; code <= format->largest; code++) {
            float value = (float)defined_value(format, code);
            if (decode(format, code) != value || decode(format, code | format->sign) != -value ||
                encode(format, value) != code || encode(format, -value) != (code | format->sign)) {
                cr_assert_fail("type %d, code %#x", format->type, code);
            }
        }
    }
}

Test(convert, values_round_to_the_nearest_code_and_ties_to_the_even_one) {
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++) {
        for (uint32_t code = 0; code < format->largest; code++) {
            float tie = (defined_value(format, code) + defined_value(format, code + 1)) / 2;
            if (encode(format, nextafterf(tie, 0)) != code ||
                encode(format, tie) != code + code % 2 ||
                encode(format, nextafterf(tie, INFINITY)) != code + 1) {
                cr_assert_fail("type %d, code %#x", format->type, code);
            }
        }
    }
}

Test(convert, overflow_and_nan_follow_each_format) {
    cr_assert_eq(fp16_to_float(float_to_fp16(65519)), 65504);
    cr_assert_eq(fp16_to_float(float_to_fp16(-65520)), -INFINITY);
    cr_assert_eq(bf16_to_float(float_to_bf16(INFINITY)), INFINITY);
    cr_assert_eq(fp8_to_float(float_to_fp8(-1e9f)), -FP8_MAX);
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++) {
        cr_assert(isnan(decode(format, encode(format, float_from_bits(0x7f800001)))));
    }
}

Test(convert, fp8_rows_take_the_scale_of_their_block) {
    enum { COLUMNS = FP8_BLOCK + 2 };
    uint8_t twos[2 * COLUMNS];
    memset(twos, float_to_fp8(2), sizeof twos);
    const float scales[] = {1, 2, 3, 4};
    Weight weight = {twos, scales, DTYPE_FP8, .rows = 2, .columns = COLUMNS};
    float row[COLUMNS];
    weight_rows_to_floats(row, &weight, 1, 1);
    cr_assert_eq(row[FP8_BLOCK - 1], 6);
    cr_assert_eq(row[FP8_BLOCK], 8);
}
