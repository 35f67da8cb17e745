// Joins the partial results of a split context: a block per query and head.
#include "kernels/cuda/attention/plan.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP, COLUMNS_PER_LANE = 4;
constexpr int COLUMNS = WARP * COLUMNS_PER_LANE; // at a time

template <typename T>
__global__ void __launch_bounds__(THREADS)
    merge_kernel(const __grid_constant__ Problem problem, const __grid_constant__ Plan plan) {
    __shared__ float of_warp[WARPS][COLUMNS];
    let_next_kernel_start();
    wait_for_earlier_kernels();
    Merge merge = plan.merges.items[blockIdx.x];
    int query = blockIdx.y, key_head = blockIdx.z;
    if ((int)blockIdx.x >= *plan.merges.count || query >= merge.queries) return;
    auto index_of = [&](int split) {
        return plan.partial_index(problem, merge.first_partial + split, key_head, query);
    };

    float peak = NO_PEAK, mass = 0;
    for (int split = threadIdx.x; split < merge.splits; split += blockDim.x) {
        peak = fmaxf(peak, plan.partial_masses[index_of(split)]);
    }
    peak = block_max(peak);
    for (int split = threadIdx.x; split < merge.splits; split += blockDim.x) {
        mass += exp2f(plan.partial_masses[index_of(split)] - peak);
    }
    mass = block_sum(mass);
    if (problem.lse && threadIdx.x == 0) {
        problem.lse_at(merge.first_query + query, key_head) = (peak + log2f(mass)) * LN_2;
    }

    T *output = problem.at<T>(problem.output, merge.first_query + query, key_head);
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    for (int first = 0; first < problem.value_width; first += COLUMNS) {
        int columns = min(COLUMNS, problem.value_width - first);
        float sums[COLUMNS_PER_LANE] = {};
#pragma unroll 8
        for (int split = warp; split < merge.splits; split += warps) {
            float weight = exp2f(plan.partial_masses[index_of(split)] - peak);
            const float *part =
                plan.partial_outputs + index_of(split) * problem.value_width + first;
#pragma unroll
            for (int i = 0; i < COLUMNS_PER_LANE; i++) {
                sums[i] += weight * part[min(i * WARP + lane, columns - 1)];
            }
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < COLUMNS_PER_LANE; i++) of_warp[warp][i * WARP + lane] = sums[i];
        __syncthreads();
        for (int column = threadIdx.x; column < columns; column += blockDim.x) {
            float sum = 0;
            for (int other = 0; other < warps; other++) sum += of_warp[other][column];
            output[first + column] = from_float<T>(sum / mass);
        }
    }
}

} // namespace

void merge_partials(CudaDevice *device, const Problem &problem, const Plan &plan) {
    if (plan.merges.bound == 0) return;
    constexpr int splits_per_warp = 4;
    int usual_splits = plan.narrow.bound / plan.merges.bound;
    unsigned threads = WARP * min(WARPS, divide_up(usual_splits, splits_per_warp));
    dim3 grid(plan.merges.bound, plan.partial_queries, problem.key_heads);
    with_type(device, [&](auto zero) {
        launch(device, "merge_partials", merge_kernel<decltype(zero)>, {grid, threads}, problem,
               plan);
    });
}
