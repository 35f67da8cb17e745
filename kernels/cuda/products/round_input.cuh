// Rounds rows to FP8, with a scale for each group of FP8_BLOCK values.
#pragma once

#include "kernels/cuda/row_vector.cuh"

#include <cuda_fp8.h>

constexpr int ROUNDED_RUN = 8, GROUP_LANES = FP8_BLOCK / ROUNDED_RUN; // a lane takes a run

struct RoundedRun {
    Packed<uint16_t, ROUNDED_RUN / 2> codes;
    float scale;
};

// All the lanes of a group call it together.
template <typename T>
__device__ __forceinline__ RoundedRun round_run(const RowVector<T, ROUNDED_RUN> &values,
                                                bool power_of_two) {
    unsigned group = 0xffffu << (threadIdx.x & GROUP_LANES);
    float largest = 0;
#pragma unroll
    for (int i = 0; i < ROUNDED_RUN; i++) largest = fmaxf(largest, fabsf(values[i]));
#pragma unroll
    for (int distance = 1; distance < GROUP_LANES; distance *= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(group, largest, distance));
    }
    RoundedRun run;
    float scale = run.scale = fp8_group_scale(largest, power_of_two), inverse = __frcp_rn(scale);
    // One step of Newton's method rounds as a division would, without its checks of range.
    auto divided = [&](float value) {
        float estimate = value * inverse;
        return fmaf(fmaf(-estimate, scale, value), inverse, estimate);
    };
#pragma unroll
    for (int i = 0; i < ROUNDED_RUN / 2; i++) {
        run.codes.at[i] = __nv_cvt_float2_to_fp8x2(
            {divided(values[2 * i]), divided(values[2 * i + 1])}, __NV_SATFINITE, __NV_E4M3);
    }
    return run;
}

// Dense codes, then their scales.
struct CodeRows {
    uint8_t *codes = nullptr;
    float *scales = nullptr;
    int columns = 0;
    bool power_of_two = false; // scales

    static size_t bytes(size_t rows, int columns) {
        return rows * (columns + divide_up(columns, FP8_BLOCK) * sizeof(float));
    }

    CodeRows() = default;
    CodeRows(void *room, size_t rows, int columns, bool power_of_two)
        : codes((uint8_t *)room), scales((float *)(codes + rows * columns)), columns(columns),
          power_of_two(power_of_two) {}

    __device__ __forceinline__ void store(int64_t row, unsigned column,
                                          const RoundedRun &run) const {
        *(decltype(run.codes) *)(codes + row * columns + column) = run.codes;
        if (column % FP8_BLOCK == 0)
            scales[row * divide_up(columns, FP8_BLOCK) + column / FP8_BLOCK] = run.scale;
    }
};
