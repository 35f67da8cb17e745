#include "kernels/cuda/experts/combine.cuh"
#include "kernels/cuda/norm.cuh"

namespace {

constexpr int THREADS = 128; // a row is spread over several blocks

template <typename T, int N>
__device__ __forceinline__ void add_experts(float (&sums)[N], View results, int column,
                                            const Choice *choices, int count) {
    constexpr int batch = 8; // loads in flight
    for (int first = 0; first < count; first += batch) {
        RowVector<T, N> values[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
            int place = choices[min(first + i, count - 1)].place;
            values[i] = RowVector<T, N>::at(row_of<T>(results, place) + column);
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            float weight = first + i < count ? choices[first + i].weight : 0;
            for (int j = 0; j < N; j++) sums[j] += weight * values[i][j];
        }
    }
}

// Returns how many the block's row has.
__device__ __forceinline__ int read_choices(Choice *choices, const CombineArgs &args, int row) {
    int chosen = !args.live_rows || row < *args.live_rows ? args.top_k : 0;
    if (threadIdx.x < args.top_k)
        choices[threadIdx.x] = args.choices[row * args.top_k + threadIdx.x];
    __syncthreads();
    return chosen;
}

template <typename T, int N>
__device__ __forceinline__ RowVector<T, N> combined(const CombineArgs &args, const Choice *choices,
                                                    int chosen, int row, int column) {
    T *output = row_of<T>(args.output, row) + column;
    RowVector<T, N> result = args.has_shared ? RowVector<T, N>::at(output) : RowVector<T, N>{};
    float sums[N] = {};
    add_experts<T>(sums, args.expert_output, column, choices, chosen);
    return RowVector<T, N>::of([&](int i) { return result[i] + sums[i]; });
}

// The experts' results have been read for the last time, so L2 need not write them to memory. Eight
// adjacent threads have read each line.
template <typename T, int N>
__device__ __forceinline__ void discard_results(const CombineArgs &args, const Choice *choices,
                                                int chosen, int first, int step) {
    constexpr int line_bytes = 128, line_threads = line_bytes / VECTOR_BYTES;
    if (N * sizeof(T) != VECTOR_BYTES || args.width * sizeof(T) % line_bytes != 0) return;
    int own = threadIdx.x % line_threads;
    __syncwarp();
#pragma unroll 1
    for (int column = first - own * N; column < args.width; column += step) {
#pragma unroll 1
        for (int i = own; i < chosen; i += line_threads) {
            const T *line = row_of<T>(args.expert_output, choices[i].place) + column;
            asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
        }
    }
}

template <typename T, int N>
__global__ void __launch_bounds__(THREADS) combine_kernel(CombineArgs args) {
    __shared__ Choice choices[MAX_TOP_K];
    take_turn();
    int chosen = read_choices(choices, args, blockIdx.x),
        column = (blockIdx.y * THREADS + threadIdx.x) * N;
    if (column >= args.width) return;
    RowVector<T, N>::at(row_of<T>(args.output, blockIdx.x) + column) =
        combined<T, N>(args, choices, chosen, blockIdx.x, column);
}

template <typename T, int N, int HELD>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS / HELD, HELD)
    combine_norm_kernel(CombineArgs args, const __grid_constant__ NormCall next) {
    __shared__ Choice choices[MAX_TOP_K];
    let_next_kernel_start();
    RowNorm<T, N, HELD> norm(next);
    wait_for_earlier_kernels();
    int chosen = read_choices(choices, args, norm.row);
    norm.run([&](int column) { return combined<T, N>(args, choices, chosen, norm.row, column); });
    discard_results<T, N>(args, choices, chosen, norm.first, norm.step);
}

} // namespace

void combine_experts(CudaDevice *device, const CombineArgs &args, const NormArgs &norm) {
    with_row_vectors(device, args.width, {args.output, norm.residual, norm.output, gain_view(norm)},
                     [&](auto zero, auto lanes) {
                         using T = decltype(zero);
                         if (!norm.rows) {
                             return launch(
                                 device, "combine_experts", combine_kernel<T, lanes()>,
                                 {dim3(args.rows, divide_up(args.width, THREADS * lanes)), THREADS},
                                 args);
                         }
                         NormCall next = plan_norm(device, norm, lanes, args.top_k + 2);
                         launch(device, "combine_and_norm",
                                next.held == 2 ? combine_norm_kernel<T, lanes(), 2>
                                               : combine_norm_kernel<T, lanes(), 1>,
                                next.shape(), args, next);
                     });
}
