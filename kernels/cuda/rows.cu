// Operations that move or normalise whole rows.
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/ops.cuh"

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

template <typename T, int N, int HELD>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS / HELD, HELD == 1 ? 1 : 3)
    norm_kernel(const __grid_constant__ NormCall args) {
    let_next_kernel_start();
    RowNorm<T, N, HELD> norm(args);
    wait_for_earlier_kernels();
    norm.run(
        [&](int column) { return RowVector<T, N>::at(row_of<T>(args.input, norm.row) + column); });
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
    with_row_vectors(
        device, args->width, {args->input, args->residual, args->output, gain_view(*args)},
        [&](auto zero, auto lanes) {
            using T = decltype(zero);
            NormCall norm = plan_norm(device, *args, lanes, args->residual.data ? 2 : 1);
            launch(device, "norm",
                   norm.held == 2 ? norm_kernel<T, lanes(), 2> : norm_kernel<T, lanes(), 1>,
                   norm.shape(), norm);
        });
}
