// Combines the partial results of split units. Every split that had a part in a unit combines an
// equal share of it, in a fixed order, so results do not depend on timing.
#pragma once

#include "kernels/cuda/decode/results.cuh"
#include "kernels/cuda/residency.cuh"

constexpr int COMBINE_THREADS = 256, COMBINE_SYNC = 1;
constexpr int COMBINE_ROWS = 64; // that a block takes at once

// A split unit as one of its splits sees it.
struct SplitUnit {
    int first_row, rows;
    int first_split, splits; // no splits: there is no such unit
};

// A split shares at most two units: one that began before its range, and one that begins in it.
__device__ __forceinline__ SplitUnit split_unit_of(const DecodePlan &plan, int split,
                                                   bool begins_here) {
    Unit unit = read_plan(&plan.ranges[split + begins_here].first);
    bool shared = begins_here ? unit.first_split == split : unit.first_split < split;
    if (!shared || unit.first_split == unit.last_split) return {};
    return {unit.first_row, unit.rows, unit.first_split, unit.last_split - unit.first_split + 1};
}

// Eight columns of a row, summed over some of its partial results.
struct alignas(8) Blend {
    RowTotal total = {NO_SCORE, 0};
    float sums[8] = {};

    __device__ __forceinline__ void move_reference(float reference) {
        float factor = fast_exp2(total.reference - reference);
        total = {reference, total.sum * factor};
#pragma unroll
        for (float &sum : sums) sum *= factor;
    }

    template <int N>
    __device__ __forceinline__ void add(const uint4 (&values)[N], const float2 (&scales)[N]) {
        float reference = total.reference;
#pragma unroll
        for (int i = 0; i < N; i++) reference = fmaxf(reference, scales[i].x);
        move_reference(reference);
#pragma unroll
        for (int i = 0; i < N; i++) {
            float weight = fast_exp2(scales[i].x - reference);
            total.sum += weight;
            weight *= scales[i].y;
            uint32_t words[] = {values[i].x, values[i].y, values[i].z, values[i].w};
#pragma unroll
            for (int word = 0; word < 4; word++) {
                float2 pair = __half22float2(reinterpret_cast<__half2 &>(words[word]));
                sums[2 * word] += weight * pair.x;
                sums[2 * word + 1] += weight * pair.y;
            }
        }
    }

    // With the lanes that are a multiple of `first_distance` away.
    __device__ __forceinline__ void merge_lanes(int first_distance) {
#pragma unroll 1
        for (int distance = first_distance; distance < WARP; distance *= 2) {
            Blend other;
            other.total.reference = __shfl_xor_sync(ALL_LANES, total.reference, distance);
            other.total.sum = __shfl_xor_sync(ALL_LANES, total.sum, distance);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                other.sums[i] = __shfl_xor_sync(ALL_LANES, sums[i], distance);
            }
            merge(other);
        }
    }

    __device__ __forceinline__ void merge(const Blend &other) {
        move_reference(fmaxf(total.reference, other.total.reference));
        float weight = fast_exp2(other.total.reference - total.reference);
        total.sum += weight * other.total.sum;
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i] += weight * other.sums[i];
    }

    // `vector` counts from the first query row.
    __device__ __forceinline__ void store(const DecodeCall &call, int64_t vector) const {
        float factor = fast_reciprocal(total.sum);
        auto word = [&](int i) {
            return pack_bf16(sums[2 * i] * factor, sums[2 * i + 1] * factor);
        };
        ((uint4 *)call.output)[vector] = {word(0), word(1), word(2), word(3)};
        if (call.lse && vector % ROW_VECTORS == 0) {
            call.lse[vector / ROW_VECTORS] = total.log_weight() * LN_2;
        }
    }
};

// Vectors [begin, end) of a split unit. The cost is the latency of the loads, so a thread has many
// in flight, and neighbouring lanes read neighbouring vectors.
template <int SEGMENTS> struct Share {
    const DecodeCall &call;
    SplitUnit split_unit;
    unsigned begin, end;

    // Adds DEPTH partial results, `step` splits apart, to each of VECTORS blends.
    template <int VECTORS, int DEPTH>
    __device__ __forceinline__ void gather(Blend (&blends)[VECTORS], unsigned vector, int first,
                                           int step) const {
        constexpr int segment_vectors = ROW_VECTORS / SEGMENTS;
        int row = first_partial_row(call.schedule, split_unit.first_split,
                                    split_unit.first_split + first);
        unsigned at = row * ROW_VECTORS + vector, rows_apart = step * call.schedule.unit_rows();
        const uint4 *from = call.plan.partials + at;
        const float2 *scale = (const float2 *)call.plan.scales + at / segment_vectors;
        uint4 values[VECTORS][DEPTH];
        float2 scales[VECTORS][DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
#pragma unroll
            for (int v = 0; v < VECTORS; v++) {
                int offset = v * COMBINE_THREADS;
                bool exists = first + i * step < split_unit.splits && vector + offset < end;
                values[v][i] = exists ? __ldcg(from + offset) : uint4{};
                scales[v][i] =
                    exists ? __ldcg(scale + offset / segment_vectors) : float2{-INFINITY, 0};
            }
            from += rows_apart * ROW_VECTORS;
            scale += rows_apart * SEGMENTS;
        }
#pragma unroll
        for (int v = 0; v < VECTORS; v++) blends[v].add(values[v], scales[v]);
    }

    __device__ __forceinline__ void store(const Blend &blend, unsigned vector) const {
        if (vector < end) blend.store(call, (int64_t)split_unit.first_row * ROW_VECTORS + vector);
    }

    // For at most DEPTH splits: a thread takes whole vectors.
    template <int VECTORS, int DEPTH> __device__ __forceinline__ void combine_shallow() const {
#pragma unroll 1
        for (unsigned vector = begin + threadIdx.x; vector < end;
             vector += VECTORS * COMBINE_THREADS) {
            Blend blends[VECTORS];
            gather<VECTORS, DEPTH>(blends, vector, 0, 1);
#pragma unroll
            for (int v = 0; v < VECTORS; v++) store(blends[v], vector + v * COMBINE_THREADS);
        }
    }

    // For at most a vector per thread: teams of `width` threads take every so many splits.
    __device__ __forceinline__ void combine_deep(Blend *exchange) const {
        int width_log2 = 32 - __clz(end - begin - 1), width = 1 << width_log2;
        int teams = COMBINE_THREADS >> width_log2, team = threadIdx.x >> width_log2;
        unsigned vector = begin + (threadIdx.x & (width - 1));
        Blend blend[1];
        if (split_unit.splits <= 4 * teams) {
            gather<1, 4>(blend, vector, team, teams);
        } else if (split_unit.splits <= 8 * teams) {
            gather<1, 8>(blend, vector, team, teams);
        } else {
#pragma unroll 1
            for (int first = team; first < split_unit.splits; first += 16 * teams) {
                gather<1, 16>(blend, vector, first, teams);
            }
        }
        if (teams > 1) {
            blend->merge_lanes(width);
            exchange[threadIdx.x] = *blend;
            sync_group<COMBINE_SYNC, COMBINE_THREADS>();
            int apart = max(width, WARP);
            for (int i = threadIdx.x + apart; team == 0 && i < COMBINE_THREADS; i += apart) {
                blend->merge(exchange[i]);
            }
        }
        if (team == 0) store(*blend, vector);
        if (teams > 1) sync_group<COMBINE_SYNC, COMBINE_THREADS>();
    }

    __device__ __forceinline__ void combine(Blend *exchange) const {
        if (end - begin <= COMBINE_THREADS) return combine_deep(exchange);
        if (split_unit.splits <= 2) return combine_shallow<8, 2>();
        if (split_unit.splits <= 4) return combine_shallow<4, 4>();
        if (split_unit.splits <= 8) return combine_shallow<2, 8>();
        static_assert(COMBINE_ROWS * ROW_VECTORS <= 16 * COMBINE_THREADS);
        combine_shallow<1, 16>();
    }
};

// This block's share of the rows that the same member of every split wrote. For the first
// COMBINE_THREADS threads, which need a Blend each in `exchange`.
template <int SEGMENTS>
__device__ __forceinline__ void combine_share(const DecodeCall &call, SplitUnit split_unit,
                                              int split, int member, Blend *exchange) {
    constexpr int line_vectors = 128 / VECTOR_BYTES;
    const Schedule &schedule = call.schedule;
    int pass_start = member * schedule.block_rows;
#pragma unroll 1
    for (int row = pass_start; row < split_unit.rows;) {
        int pass_end = min(pass_start + schedule.block_rows, split_unit.rows);
        unsigned lines = min(pass_end - row, COMBINE_ROWS) * (ROW_VECTORS / line_vectors);
        unsigned share = (lines + split_unit.splits - 1) / split_unit.splits,
                 rank = split - split_unit.first_split;
        unsigned begin = row * ROW_VECTORS + min(rank * share, lines) * line_vectors;
        unsigned end = row * ROW_VECTORS + min((rank + 1) * share, lines) * line_vectors;
        if (begin < end) Share<SEGMENTS>{call, split_unit, begin, end}.combine(exchange);
        row += COMBINE_ROWS;
        if (row >= pass_end) row = pass_start += schedule.pass_rows();
    }
}

// Waits for the other splits of a split unit. The counter runs through two rounds and then wraps,
// so it needs no reset between calls.
__device__ __forceinline__ void meet_other_splits(const DecodeCall &call, SplitUnit split_unit,
                                                  int member) {
    int worker = split_unit.first_split * call.schedule.blocks_per_split + member;
    unsigned *counter = call.plan.arrivals + worker * ARRIVAL_STRIDE, splits = split_unit.splits;
    unsigned before = count_arrival(counter, 2 * splits - 1);
    bool second_round = before >= splits;
    if (before + 1 == (second_round ? 2 * splits : splits)) return;
    poll_until(counter, [&](unsigned now) { return (now >= splits) != second_round; });
}

// At the end of a kernel whose blocks may meet.
template <int SEGMENTS>
__device__ __forceinline__ void combine_splits(const DecodeCall &call,
                                               const SplitUnit (&split_units)[2], int split,
                                               int member, Blend *exchange) {
    sync_group<COMBINE_SYNC, COMBINE_THREADS>();
    if (split_units[0].splits == 0 && split_units[1].splits == 0) return;
    int warp = threadIdx.x / WARP;
    if (warp < 2 && threadIdx.x % WARP == 0 && split_units[warp].splits > 0) {
        meet_other_splits(call, split_units[warp], member);
    }
    sync_group<COMBINE_SYNC, COMBINE_THREADS>();
#pragma unroll 1
    for (const SplitUnit &split_unit : split_units) {
        combine_share<SEGMENTS>(call, split_unit, split, member, exchange);
    }
}

template <int SEGMENTS>
__global__ void __launch_bounds__(COMBINE_THREADS) combine_kernel(DecodeCall call) {
    int split = blockIdx.x / call.schedule.blocks_per_split,
        member = blockIdx.x % call.schedule.blocks_per_split;
    let_next_kernel_start();
    SplitUnit split_unit = split_unit_of(call.plan, split, blockIdx.y);
    wait_for_earlier_kernels();
    __shared__ uint2 exchange[COMBINE_THREADS * sizeof(Blend) / sizeof(uint2)];
    combine_share<SEGMENTS>(call, split_unit, split, member, (Blend *)exchange);
}

// For a kernel whose blocks do not combine their own splits.
template <int SEGMENTS> void launch_combine(CudaDevice *device, const DecodeCall &call) {
    dim3 grid(call.schedule.workers(), 2);
    launch(device, "combine_splits", combine_kernel<SEGMENTS>, {grid, COMBINE_THREADS}, call);
}

// For a kernel whose blocks combine their own splits if they may wait for each other.
template <int SEGMENTS, typename Call>
void launch_and_combine(CudaDevice *device, const char *name, void (*kernel)(Call),
                        unsigned threads, size_t shared_bytes, Call call) {
    LaunchShape shape = {(unsigned)call.schedule.workers(), threads, shared_bytes};
    call.schedule.blocks_may_meet = all_run_at_once((const void *)kernel, shape);
    launch(device, name, kernel, shape, call);
    if (!call.schedule.blocks_may_meet) launch_combine<SEGMENTS>(device, call);
}
