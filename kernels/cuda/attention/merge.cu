// Joins the partial results of a split context.
#include "kernels/cuda/attention/pieces.cuh"

namespace {

constexpr int WARPS = 4, BLOCKS_PER_PROCESSOR = 8, FEW_SPLITS = 2, MANY_SPLITS = 8;
constexpr int COLUMNS_PER_LANE = 4, COLUMNS = WARP * COLUMNS_PER_LANE;

// One warp's work: COLUMNS columns of one query and head. It loads AT_ONCE splits together.
template <typename T, int AT_ONCE>
__device__ void merge_columns(const Problem &problem, const PiecePlan &plan, const Merge &merge,
                              int query, int key_head, int first_column) {
    int64_t first = plan.partial_index(problem, merge.first_partial, key_head, query);
    int step = problem.key_heads * plan.partial_queries, lane = threadIdx.x % WARP;
    const float *masses = plan.partial_masses + first;
    const float *part = plan.partial_outputs + first * problem.value_width + first_column;
    int columns = min(COLUMNS, problem.value_width - first_column);

    float peak = NO_PEAK, mass = 0, sums[COLUMNS_PER_LANE] = {};
    for (int split = lane; split < merge.splits; split += WARP) {
        peak = fmaxf(peak, masses[split * step]);
    }
    peak = warp_max(peak);
    for (int done = 0; done < merge.splits; done += AT_ONCE) {
#pragma unroll
        for (int split = done; split < done + AT_ONCE; split++) {
            int at = min(split, merge.splits - 1) * step;
            float weight = exp2f(masses[at] - peak) * (split < merge.splits);
            mass += weight;
#pragma unroll
            for (int i = 0; i < COLUMNS_PER_LANE; i++) {
                sums[i] +=
                    weight * part[at * problem.value_width + min(i * WARP + lane, columns - 1)];
            }
        }
    }

    T *output = problem.at<T>(problem.output, merge.first_query + query, key_head) + first_column;
    float factor = mass == 0 ? 0 : 1 / mass;
#pragma unroll
    for (int i = 0; i < COLUMNS_PER_LANE; i++) {
        if (i * WARP + lane < columns) output[i * WARP + lane] = from_float<T>(sums[i] * factor);
    }
    if (problem.lse && first_column == 0 && lane == 0) {
        problem.lse_at(merge.first_query + query, key_head) = (peak + log2f(mass)) * LN_2;
    }
}

template <typename T>
__global__ void __launch_bounds__(WARPS *WARP, BLOCKS_PER_PROCESSOR)
    merge_kernel(const __grid_constant__ Problem problem, const __grid_constant__ PiecePlan plan,
                 int parts) {
    take_turn();
    int per_query = problem.key_heads * parts, per_merge = plan.partial_queries * per_query;
    int tasks = *plan.merges.count * per_merge;
    for (int task = blockIdx.x * WARPS + threadIdx.x / WARP; task < tasks;
         task += gridDim.x * WARPS) {
        Merge merge = plan.merges.items[task / per_merge];
        int query = task % per_merge / per_query;
        if (query >= merge.queries) continue;
        int key_head = task % per_query / parts, column = task % parts * COLUMNS;
        if (merge.splits <= 2 * FEW_SPLITS) {
            merge_columns<T, FEW_SPLITS>(problem, plan, merge, query, key_head, column);
        } else {
            merge_columns<T, MANY_SPLITS>(problem, plan, merge, query, key_head, column);
        }
    }
}

} // namespace

void merge_partials(CudaDevice *device, const Problem &problem, const PiecePlan &plan) {
    int parts = divide_up(problem.value_width, COLUMNS);
    int tasks = plan.merges.bound * plan.partial_queries * problem.key_heads * parts;
    unsigned blocks = min(divide_up(tasks, WARPS), BLOCKS_PER_PROCESSOR * device->info.processors);
    with_type(device, [&](auto zero) {
        launch(device, "merge_partials", merge_kernel<decltype(zero)>, {blocks, WARPS * WARP},
               problem, plan, parts);
    });
}
