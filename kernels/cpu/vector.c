#include "kernels/cpu/vector.h"

VECTORIZED float vector_dot(const float *a, const float *b, int count) {
    enum { LANES = 16 };
    float even[LANES] = {0}, odd[LANES] = {0}; // two chains hide the latency of addition
    int done = 0;
    for (; done + 2 * LANES <= count; done += 2 * LANES) {
#pragma omp simd
        for (int i = 0; i < LANES; i++) {
            even[i] += a[done + i] * b[done + i];
            odd[i] += a[done + LANES + i] * b[done + LANES + i];
        }
    }
    for (int i = 0; i < LANES; i++) even[i] += odd[i];
    for (int i = 0; i < LANES / 2; i++) even[i] += even[i + LANES / 2];
    for (int i = 0; i < LANES / 4; i++) even[i] += even[i + LANES / 4];
    float sum = (even[0] + even[2]) + (even[1] + even[3]);
    for (; done < count; done++) sum += a[done] * b[done];
    return sum;
}

VECTORIZED void vector_scale(float *to, const float *from, float factor, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] = factor * from[i];
}

VECTORIZED void vector_add(float *to, const float *from, float factor, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] += factor * from[i];
}

VECTORIZED double vector_exp(float *to, const float *from, float peak, float factor, int count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) {
        to[i] = exp_nonpositive((from[i] - peak) * factor);
        sum += to[i];
    }
    return sum;
}

VECTORIZED int vector_argmax(const float *values, int count) {
    float peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (int i = 0; i < count; i++) peak = values[i] > peak ? values[i] : peak;
    for (int i = 0; i < count; i++) {
        if (values[i] == peak) return i;
    }
    return 0;
}

VECTORIZED void vector_rms_norm(float *to, const float *from, const float *gain, float epsilon,
                                int count) {
    float factor = 1 / sqrtf(vector_dot(from, from, count) / count + epsilon);
#pragma omp simd
    for (int i = 0; i < count; i++) to[i] = from[i] * factor * gain[i];
}

VECTORIZED void vector_gate(float *gate, const float *up, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) {
        float x = gate[i], small = exp_nonpositive(-fabsf(x));
        gate[i] = x * (x < 0 ? small : 1) / (1 + small) * up[i];
    }
}

void vector_rotate(float *to, const float *from, const float *rotation, bool interleaved,
                   int count) {
    int pairs = count / 2, step = interleaved ? 2 : 1, partner = interleaved ? 1 : pairs;
    for (int pair = 0, i = 0; pair < pairs; pair++, i += step, rotation += 2) {
        float x = from[i], y = from[i + partner];
        to[i] = x * rotation[0] - y * rotation[1];
        to[i + partner] = x * rotation[1] + y * rotation[0];
    }
}
