#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/products/product.cuh"
#include "kernels/cuda/products/round_input.cuh"

namespace {

constexpr int THREADS = 256;

struct Rounding {
    View input;
    CodeRows codes;
    void *values; // dense; without codes, it takes what they stand for
    int rows, columns;
    bool aligned; // runs are whole vectors
    bool power_of_two;
};

template <typename T> __global__ void round_input_kernel(Rounding args) {
    take_turn();
    int blocks = divide_up(args.columns, FP8_BLOCK), lane = threadIdx.x % GROUP_LANES;
    unsigned group = blockIdx.x * (THREADS / GROUP_LANES) + threadIdx.x / GROUP_LANES;
    int row = group / blocks, column = group % blocks * FP8_BLOCK + lane * ROUNDED_RUN;
    int count = row < args.rows ? min(args.columns - column, ROUNDED_RUN) : 0;
    const T *from = row_of<T>(args.input, row) + column;
    using Run = RowVector<T, ROUNDED_RUN>;
    Run values = args.aligned && count > 0
                     ? Run::at(from)
                     : Run::of([&](int i) { return i < count ? to_float(from[i]) : 0.0f; });
    RoundedRun run = round_run(values, args.power_of_two);
    if (count <= 0) return;
    if (args.codes.codes) return args.codes.store(row, column, run);
    T *to = (T *)args.values + (int64_t)row * args.columns + column;
#pragma unroll
    for (int i = 0; i < ROUNDED_RUN; i++) {
        uint8_t code = run.codes.at[i / 2] >> i % 2 * 8;
        if (i < count)
            to[i] = from_float<T>((float)reinterpret_cast<__nv_fp8_e4m3 &>(code) * run.scale);
    }
}

bool norm_has_rounded(const CudaDevice *device, const Product &product, int rows) {
    const RoundedRows &rounded = device->rounded;
    return rounded.reader == device->counters.operations &&
           rounded.input.data == product.input.data &&
           rounded.input.stride == product.input.stride && rounded.rows >= rows &&
           rounded.columns == product.weight.columns &&
           rounded.power_of_two == product.weight.power_of_two_inputs;
}

} // namespace

// Codes take half the room of bf16, and their scales less than the other half.
size_t rounded_input_bytes(const CudaDevice *device, size_t rows, int columns) {
    return rows * columns * dtype_size(device->info.dtype);
}

size_t rounded_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    if (!device->runs_sm_90a || device->info.dtype != DTYPE_BF16) return 0;
    return CodeRows::bytes(limits->rows, limits->hidden);
}

CodeRows read_codes(Product &product, void *room, int rows) {
    const Weight &weight = product.weight;
    CodeRows codes(room, rows, weight.columns, weight.power_of_two_inputs);
    product.input = {room, weight.columns};
    product.input_scales = codes.scales;
    return codes;
}

void round_input(CudaDevice *device, Product &product, int rows, bool as_codes, void *room) {
    if (!product.weight.fp8_inputs) return;
    if (as_codes && norm_has_rounded(device, product, rows)) {
        read_codes(product, device->scratch[SCRATCH_ROUNDED].data, device->rounded.rows);
        return;
    }
    int columns = product.weight.columns;
    bool aligned =
        columns % ROUNDED_RUN == 0 &&
        vector_aligned(product.input.data, product.input.stride * dtype_size(device->info.dtype));
    Rounding args = {
        product.input, {}, room, rows, columns, aligned, product.weight.power_of_two_inputs};
    product.input = {room, columns};
    if (as_codes) args.codes = read_codes(product, room, rows);
    int64_t lanes = (int64_t)rows * divide_up(columns, FP8_BLOCK) * GROUP_LANES;
    with_type(device, [&](auto zero) {
        launch(device, "round_input", round_input_kernel<decltype(zero)>,
               {(unsigned)((lanes + THREADS - 1) / THREADS), THREADS}, args);
    });
}
