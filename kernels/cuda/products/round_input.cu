// Rounds a product's input to FP8, with a scale for each group of FP8_BLOCK values of a row.
#include "kernels/convert.h"
#include "kernels/cuda/products/product.cuh"

#include <cuda_fp8.h>

namespace {

constexpr int THREADS = 256, RUN = 8, GROUP_LANES = FP8_BLOCK / RUN; // a lane takes a run

struct Rounding {
    View input;
    void *output;  // dense: codes if there are scales, else the values that they stand for
    float *scales; // [rows, blocks]
    int rows, columns;
    bool aligned; // runs are whole vectors
    bool power_of_two;
};

template <typename T> __global__ void round_input_kernel(Rounding args) {
    take_turn();
    int blocks = divide_up(args.columns, FP8_BLOCK), lane = threadIdx.x % GROUP_LANES;
    unsigned group = blockIdx.x * (THREADS / GROUP_LANES) + threadIdx.x / GROUP_LANES;
    int row = group / blocks, column = group % blocks * FP8_BLOCK + lane * RUN;
    int count = row < args.rows ? min(args.columns - column, RUN) : 0;
    const T *from = row_of<T>(args.input, row) + column;
    Packed<T, RUN> values = {};
    if (args.aligned && count > 0) values = *(const Packed<T, RUN> *)from;
    float largest = 0;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (!args.aligned && i < count) values.at[i] = from[i];
        largest = fmaxf(largest, fabsf(to_float(values.at[i])));
    }
    float scale = fp8_group_scale(group_reduce<GROUP_LANES>(largest, Max{}), args.power_of_two);
    if (count <= 0) return;
    Packed<__nv_fp8_e4m3, RUN> codes;
    for (int i = 0; i < RUN; i++) codes.at[i] = __nv_fp8_e4m3(to_float(values.at[i]) / scale);
    int64_t first = (int64_t)row * args.columns + column;
    if (args.scales) {
        *(decltype(codes) *)((uint8_t *)args.output + first) = codes;
        if (lane == 0) args.scales[group] = scale;
        return;
    }
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (i < count) ((T *)args.output)[first + i] = from_float<T>((float)codes.at[i] * scale);
    }
}

} // namespace

// Codes take half the room of bf16, and their scales less than the other half.
size_t rounded_input_bytes(const CudaDevice *device, size_t rows, int columns) {
    return rows * columns * dtype_size(device->info.dtype);
}

void round_input(CudaDevice *device, Product &product, int rows, bool as_codes, void *room) {
    if (!product.weight.fp8_inputs) return;
    int columns = product.weight.columns;
    float *scales = as_codes ? (float *)((char *)room + (size_t)rows * columns) : nullptr;
    with_type(device, [&](auto zero) {
        bool aligned = columns % RUN == 0 &&
                       vector_aligned(product.input.data, product.input.stride * sizeof zero);
        int64_t lanes = (int64_t)rows * divide_up(columns, FP8_BLOCK) * GROUP_LANES;
        launch(device, "round_input", round_input_kernel<decltype(zero)>,
               {(unsigned)((lanes + THREADS - 1) / THREADS), THREADS},
               Rounding{product.input, room, scales, rows, columns, aligned,
                        product.weight.power_of_two_inputs});
    });
    product.input = {room, columns};
    product.input_scales = scales;
}
