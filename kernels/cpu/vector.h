// Loops over fp32 arrays.
#pragma once

#include "kernels/convert.h"
#include "kernels/vectorize.h"

// exp(x) for x <= 0, within 2e-7, in a form that vectorises. It gives 0 well before the subnormal
// range, where products are slow; NaN stays NaN.
static inline float exp_nonpositive(float x) {
    const float rounder = 0x1.8p23f, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    float shifted = x * (float)M_LOG2E + rounder, power = shifted - rounder;
    float r = x - power * ln2_high - power * ln2_low;
    float series = 1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040));
    series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * series))));
    float result = series * float_from_bits((float_bits(shifted) + 127) << 23);
    return float_from_bits(float_bits(result) & (0u - !(x < -70.0f)));
}

float vector_dot(const float *a, const float *b, int count);
// to = factor * from, where `to` may be `from`.
void vector_scale(float *to, const float *from, float factor, int count);
// to += factor * from
void vector_add(float *to, const float *from, float factor, int count);
// to = exp((from - peak) * factor), and returns their sum.
double vector_exp(float *to, const float *from, float peak, float factor, int count);
// The first of the largest values, passing over NaN.
int vector_argmax(const float *values, int count);
void vector_rms_norm(float *to, const float *from, const float *gain, float epsilon, int count);
// gate = silu(gate) * up
void vector_gate(float *gate, const float *up, int count);
// RoPE, by [count / 2, (cos, sin)]. `to` may be `from`.
void vector_rotate(float *to, const float *from, const float *rotation, bool interleaved,
                   int count);
