#include "kernels/cuda/experts/combine.cuh"
#include "kernels/cuda/rowwise.cuh"

namespace {

template <typename T, int N>
__device__ __forceinline__ void add_experts(float (&sums)[N], View results, int column,
                                            const Choice *choices, int count) {
    constexpr int batch = 8; // loads in flight
    for (int first = 0; first < count; first += batch) {
        Packed<T, N> values[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
            int place = choices[min(first + i, count - 1)].place;
            values[i] = packed_at<N>(row_of<T>(results, place) + column);
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            float weight = first + i < count ? choices[first + i].weight : 0;
            for (int j = 0; j < N; j++) sums[j] += weight * to_float(values[i].at[j]);
        }
    }
}

template <typename T, int N>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) combine_kernel(CombineArgs args) {
    __shared__ Choice choices[MAX_TOP_K];
    take_turn();
    int row = blockIdx.x, chosen = !args.live_rows || row < *args.live_rows ? args.top_k : 0;
    if (threadIdx.x < args.top_k)
        choices[threadIdx.x] = args.choices[row * args.top_k + threadIdx.x];
    __syncthreads();
    T *output = row_of<T>(args.output, row);
    for (int i = threadIdx.x * N; i < args.width; i += blockDim.x * N) {
        Packed<T, N> result = args.has_shared ? packed_at<N>(output + i) : Packed<T, N>{};
        float sums[N] = {};
        add_experts<T>(sums, args.expert_output, i, choices, chosen);
        for (int j = 0; j < N; j++) result.at[j] = from_float<T>(to_float(result.at[j]) + sums[j]);
        packed_at<N>(output + i) = result;
    }
}

} // namespace

void combine_experts(CudaDevice *device, const CombineArgs &args) {
    with_row_vectors(device, args.width, {args.output}, [&](auto zero, auto lanes) {
        launch(device, "combine_experts", combine_kernel<decltype(zero), lanes()>,
               block_per_row(args.rows, args.width, lanes), args);
    });
}
