// Operations that move or normalise whole rows.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/rowwise.cuh"

namespace {

// No `from` gives zeros.
template <int N, typename T> __device__ void copy_row(T *to, T *from, int width) {
    for (int i = threadIdx.x * N; i < width; i += blockDim.x * N) {
        packed_at<N>(to + i) = from ? packed_at<N>(from + i) : Packed<T, N>{};
    }
}

template <typename T, int N> __global__ void embed_kernel(EmbedArgs args) {
    take_turn();
    int row = blockIdx.x, width = args.table.columns, token = args.token[row];
    bool zero = (args.position && args.position[row] == 0) || token < 0 || token >= args.table.rows;
    T *from = zero ? nullptr : (T *)args.table.data + (int64_t)token * width;
    copy_row<N>(row_of<T>(args.output, row), from, width);
}

template <typename T, int N> __global__ void copy_rows_kernel(CopyRowsArgs args) {
    take_turn();
    int row = blockIdx.x;
    int from = args.from ? args.from[row] : row, to = args.to ? args.to[row] : row;
    if (to == NO_ROW) return;
    bool zero = !args.input.data || from == NO_ROW;
    copy_row<N>(row_of<T>(args.output, to), zero ? nullptr : row_of<T>(args.input, from),
                args.width);
}

template <int N, typename T> __device__ Packed<T, N> add_residual(T *input, T *residual, int i) {
    Packed<T, N> values = packed_at<N>(input + i);
    if (!residual) return values;
    Packed<T, N> earlier = packed_at<N>(residual + i);
    for (int j = 0; j < N; j++) {
        values.at[j] = from_float<T>(to_float(values.at[j]) + to_float(earlier.at[j]));
    }
    packed_at<N>(residual + i) = values;
    return values;
}

// A thread's first values stay in registers; at any usual width it has no others.
template <typename T, int N>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) norm_kernel(NormArgs args) {
    int row = blockIdx.x, first = threadIdx.x * N, step = blockDim.x * N;
    float *gain = const_cast<float *>(args.gain);
    bool normalises = args.output.data && first < args.width;
    if (normalises) prefetch_to_l2(gain + first);
    take_turn();
    T *input = row_of<T>(args.input, row);
    T *residual = args.residual.data ? row_of<T>(args.residual, row) : nullptr;
    Packed<float, N> gains = normalises ? packed_at<N>(gain + first) : Packed<float, N>{};
    Packed<T, N> values = {};
    float squares = 0;
    for (int i = first; i < args.width; i += step) {
        Packed<T, N> sum = add_residual<N>(input, residual, i);
        for (int j = 0; j < N; j++) squares += to_float(sum.at[j]) * to_float(sum.at[j]);
        if (i == first) values = sum;
    }
    if (!args.output.data) return;
    float scale = rsqrtf(block_sum(squares) / args.width + args.epsilon);
    for (int i = first; i < args.width; i += step) {
        if (i != first) {
            values = packed_at<N>((residual ? residual : input) + i);
            gains = packed_at<N>(gain + i);
        }
        for (int j = 0; j < N; j++) {
            values.at[j] = from_float<T>(to_float(values.at[j]) * scale * gains.at[j]);
        }
        packed_at<N>(row_of<T>(args.output, row) + i) = values;
    }
}

} // namespace

void cuda_embed(CudaDevice *device, const EmbedArgs *args) {
    if (args->table.type != device->info.dtype) {
        return device_fail(device, "embed: the table must have the GPU's type");
    }
    int width = args->table.columns;
    View table = {const_cast<void *>(args->table.data), width};
    with_row_vectors(device, width, {table, args->output}, [&](auto zero, auto lanes) {
        launch(device, "embed", embed_kernel<decltype(zero), lanes()>,
               block_per_row(args->rows, width, lanes), *args);
    });
}

void cuda_copy_rows(CudaDevice *device, const CopyRowsArgs *args) {
    with_row_vectors(device, args->width, {args->input, args->output}, [&](auto zero, auto lanes) {
        launch(device, "copy_rows", copy_rows_kernel<decltype(zero), lanes()>,
               block_per_row(args->rows, args->width, lanes), *args);
    });
}

void cuda_norm(CudaDevice *device, const NormArgs *args) {
    View gain = {const_cast<float *>(args->gain), 0};
    with_row_vectors(device, args->width, {args->input, args->residual, args->output, gain},
                     [&](auto zero, auto lanes) {
                         launch(device, "norm", norm_kernel<decltype(zero), lanes()>,
                                block_per_row(args->rows, args->width, lanes), *args);
                     });
}
