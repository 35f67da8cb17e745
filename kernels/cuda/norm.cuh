// The RMS norm of a row by a block, for the kernels that differ in where the row comes from.
#pragma once

#include "kernels/cuda/products/round_input.cuh"
#include "kernels/cuda/row_sum.cuh"
#include "kernels/cuda/rowwise.cuh"

struct NormCall : NormArgs {
    CodeRows rounded; // optional: takes the output too
    int held;         // vectors of a thread: see RowNorm
    int row_blocks, threads;

    LaunchShape shape() const {
        return {rows * row_blocks, threads, 0, (unsigned)row_blocks};
    }
};

// Few rows finish soonest with a thread for each vector and, as a multiprocessor reads only so
// fast, on several. Many rows need smaller blocks, so that one loads a row while another adds.
inline void spread_rows(const CudaDevice *device, NormCall &norm, int lanes, int inputs) {
    constexpr int most_blocks = 8, block_loads = 1200;
    int processors = device->info.processors;
    norm.held = norm.rows > 2 * processors ? 2 : 1;
    int threads = min_int(divide_up(norm.width, lanes * norm.held), MAX_BLOCK_THREADS / norm.held);
    int most = device->runs_sm_90a ? min_int(processors / max_int(norm.rows, 1), most_blocks) : 1;
    norm.row_blocks = 1;
    while (2 * norm.row_blocks <= most && threads * inputs > block_loads * norm.row_blocks)
        norm.row_blocks *= 2;
    norm.threads = round_up(divide_up(threads, norm.row_blocks), WARP);
}

// For a kernel that moves `lanes` values at a time, and adds up `inputs` rows for each.
inline NormCall plan_norm(CudaDevice *device, const NormArgs &args, int lanes, int inputs) {
    NormCall norm = {args, {}, 0, 0, 0};
    spread_rows(device, norm, lanes, inputs);
    device->rounded = {};
    const Scratch &room = device->scratch[SCRATCH_ROUNDED];
    if (args.fp8_inputs && args.output.data && lanes == ROUNDED_RUN &&
        args.width % FP8_BLOCK == 0 && CodeRows::bytes(args.rows, args.width) <= room.bytes) {
        norm.rounded = CodeRows(room.data, args.rows, args.width, args.power_of_two_inputs);
        device->rounded = {args.output, args.rows, args.width, args.power_of_two_inputs,
                           device->counters.operations + 1};
    }
    return norm;
}

inline View gain_view(const NormArgs &args) {
    return {const_cast<float *>(args.gain), 0};
}

// A thread keeps its first HELD vectors in registers; at any usual width it has no others.
template <typename T, int N, int HELD> class RowNorm {
    using Vector = RowVector<T, N>;
    using Gains = Packed<float, N>;
    const NormCall &args;
    const unsigned blocks = HELD == 1 ? args.row_blocks : 1;
    const RowSum row_sum{blocks};

    __device__ __forceinline__ Gains gains_at(int column) const {
        return *(const Gains *)(args.gain + column);
    }

    __device__ __forceinline__ void write(Vector values, float scale, Gains gain,
                                          int column) const {
        values = Vector::of([&](int i) { return values[i] * scale * gain.at[i]; });
        Vector::at(row_of<T>(args.output, row) + column) = values;
        if constexpr (N == ROUNDED_RUN) {
            const CodeRows &codes = args.rounded;
            if (codes.codes) codes.store(row, column, round_run(values, codes.power_of_two));
        }
    }

  public:
    const int row = blockIdx.x / blocks;
    const int first = (blockIdx.x % blocks * blockDim.x + threadIdx.x) * N,
              step = blocks * blockDim.x * N;

    // Gains are weights, so this may come before the wait for earlier kernels.
    __device__ __forceinline__ explicit RowNorm(const NormCall &norm) : args(norm) {
        if (HELD == 1 && args.output.data && first < args.width) prefetch_to_l2(args.gain + first);
    }

    // `input(column)` gives N values. With no residual, they must be those of `args.input`.
    template <typename Input> __device__ __forceinline__ void run(Input input) const {
        T *residual = args.residual.data ? row_of<T>(args.residual, row) : nullptr;
        T *sum = residual ? residual : row_of<T>(args.input, row);
        Vector held[HELD], earlier[HELD];
#pragma unroll
        for (int k = 0, i = first; k < HELD; k++, i += step) {
            int column = min(i, args.width - N); // so that no load is behind a branch
            earlier[k] = Vector::at(sum + column);
            held[k] = input(column);
        }
        Gains early_gains =
            HELD == 1 && args.output.data ? gains_at(min(first, args.width - N)) : Gains{};
        float squares = 0;
        auto add = [&](Vector &values, Vector before, int column) {
            if (residual) {
                values = Vector::of([&](int i) { return values[i] + before[i]; });
                Vector::at(residual + column) = values;
            }
            for (int i = 0; i < N; i++) squares += values[i] * values[i];
        };
#pragma unroll
        for (int k = 0, i = first; k < HELD; k++, i += step) {
            if (i < args.width) add(held[k], earlier[k], i);
        }
#pragma unroll 1
        for (int i = first + HELD * step; i < args.width; i += step) {
            Vector values = input(i);
            add(values, Vector::at(sum + i), i);
        }
        if (!args.output.data) return;
        float scale = rsqrtf(row_sum.of(squares) / args.width + args.epsilon);
#pragma unroll
        for (int k = 0, i = first; k < HELD; k++, i += step) {
            if (i < args.width) write(held[k], scale, HELD == 1 ? early_gains : gains_at(i), i);
        }
#pragma unroll 1
        for (int i = first + HELD * step; i < args.width; i += step)
            write(Vector::at(sum + i), scale, gains_at(i), i);
    }
};
