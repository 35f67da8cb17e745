// Joins the splits of the grouped-query decode kernel within its own launch. The blocks that had a
// part in a span wait for each other; each then joins an equal share of it, in a fixed order.
#pragma once

#include "kernels/cuda/attention/pieces.cuh"
#include "kernels/cuda/residency.cuh"

struct SplitSpan {
    Merge merge; // no splits: there is no such span
    int first_split;
};

// Eight columns of a query, summed over some of its partial results. Peaks are in log2.
struct JoinedColumns {
    static constexpr int COLUMNS = 8, AT_ONCE = 8;
    float peak = NO_PEAK, mass = 0, sums[COLUMNS] = {};

    __device__ __forceinline__ void raise_peak(float higher) {
        float factor = fast_exp2(peak - higher);
        peak = higher;
        mass *= factor;
#pragma unroll
        for (float &sum : sums) sum *= factor;
    }

    // Up to AT_ONCE partials, `apart` from each other. The cost is the loads' latency.
    __device__ __forceinline__ void add(const PiecePlan &plan, int width, int column, int index,
                                        int apart, int count) {
        float log_masses[AT_ONCE], highest = peak;
        float4 values[AT_ONCE][2];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, index += apart) {
            const float4 *from = (const float4 *)(plan.partial_outputs + index * width + column);
            log_masses[i] = i < count ? __ldcg(plan.partial_masses + index) : -INFINITY;
            values[i][0] = i < count ? __ldcg(from) : float4{};
            values[i][1] = i < count ? __ldcg(from + 1) : float4{};
        }
#pragma unroll
        for (float log_mass : log_masses) highest = fmaxf(highest, log_mass);
        raise_peak(highest);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            float weight = fast_exp2(log_masses[i] - peak);
            mass += weight;
#pragma unroll
            for (int at = 0; at < COLUMNS; at++)
                sums[at] += weight * ((const float *)values[i])[at];
        }
    }

    // Over aligned groups of `lanes` lanes.
    __device__ __forceinline__ void join_lanes(int lanes) {
        float highest = peak;
        for (int distance = 1; distance < lanes; distance *= 2) {
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, distance));
        }
        raise_peak(highest);
        for (int distance = 1; distance < lanes; distance *= 2) {
            mass += __shfl_xor_sync(ALL_LANES, mass, distance);
#pragma unroll
            for (float &sum : sums) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        }
    }
};

// This block's share of `queries` queries of the span, after the first `skipped`.
template <int WIDTH>
__device__ __forceinline__ void join_share(const Problem &problem, const PiecePlan &plan,
                                           const SplitSpan &span, int skipped, int queries) {
    constexpr int per_query = WIDTH / JoinedColumns::COLUMNS, at_once = JoinedColumns::AT_ONCE;
    int splits = span.merge.splits, key_head = blockIdx.x,
        apart = problem.key_heads * plan.partial_queries;
    int share = divide_up(queries * per_query, splits),
        begin = (blockIdx.z - span.first_split) * share;
    int end = min(begin + share, queries * per_query);
    int lanes_log2 = min(32 - __clz((splits - 1) / at_once), 5), lanes = 1 << lanes_log2;
    int lane = threadIdx.x & (lanes - 1);
    for (int first = begin; first < end; first += blockDim.x >> lanes_log2) {
        int item = first + (threadIdx.x >> lanes_log2);
        int query = skipped + item / per_query, column = item % per_query * JoinedColumns::COLUMNS;
        bool exists = item < end && column < problem.value_width;
        JoinedColumns joined;
        for (int split = lane; exists && split < splits; split += lanes * at_once) {
            int index =
                (int)plan.partial_index(problem, span.merge.first_partial + split, key_head, query);
            joined.add(plan, problem.value_width, column, index, lanes * apart,
                       (splits - split + lanes - 1) >> lanes_log2);
        }
        joined.join_lanes(lanes);
        if (!exists || lane > 0) continue;
        Piece whole = {span.merge.first_query, 0, 0, 0, 0, NO_PARTIAL, 0};
        float factor = finish_softmax(problem, plan, whole, key_head, query, joined.peak,
                                      joined.mass, column == 0);
        Packed<bf16, JoinedColumns::COLUMNS> rounded;
#pragma unroll
        for (int i = 0; i < JoinedColumns::COLUMNS; i++) rounded.at[i] = joined.sums[i] * factor;
        *(decltype(rounded) *)(problem.at<bf16>(problem.output, whole.first_query + query,
                                                key_head) +
                               column) = rounded;
    }
}

// A counter counts the blocks that arrive, then those that leave, and so ends at zero.
template <int WIDTH>
__device__ __forceinline__ void
join_split_spans(const Problem &problem, const PiecePlan &plan, const SplitSpan (&spans)[2],
                 MeetingCounter *counters, int skipped, int most_queries) {
    int warp = threadIdx.x / WARP;
    if (warp < 2 && threadIdx.x % WARP == 0 && spans[warp].merge.queries > skipped) {
        unsigned splits = spans[warp].merge.splits;
        unsigned *counter =
            &counters[(spans[warp].first_split * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x]
                 .count;
        if (count_arrival(counter, 2 * splits - 1) + 1 < splits) {
            poll_until(counter, [&](unsigned now) { return now >= splits; });
        }
        atomicInc(counter, 2 * splits - 1);
    }
    __syncthreads();
#pragma unroll 1
    for (const SplitSpan &span : spans) {
        int queries = min(span.merge.queries - skipped, most_queries);
        if (queries > 0) join_share<WIDTH>(problem, plan, span, skipped, queries);
    }
}
