// The transposed kernel's scorer, which turns tiles into weights, and its two accumulators, which
// also bring a piece's queries and take its results away.
#pragma once

#include "kernels/cuda/decode/transposed_ring.cuh"

static_assert(HALVES * WARPGROUP == COMBINE_THREADS);

template <typename Tiles> struct TransposedShared {
    QueryRows<Tiles::ROWS> rows;
    typename Tiles::Places places;
    alignas(8) float references[Tiles::ROWS];        // as in RowTotal
    float shifts[Tiles::ROWS], factors[Tiles::ROWS]; // of their last move, and for earlier sums
    float of_warp[GROUP_WARPS][Tiles::ROWS];         // largest exponents, or sums
    float normalisers[Tiles::ROWS];                  // of the finished sums
    int visible[Tiles::ROWS];
    bool rescales; // the factors apply
    RingBarriers barriers;
    SplitUnit split_units[2];
};

// A thread has two in every eight query rows: this one, and the next.
__device__ __forceinline__ int left_row(int block) {
    return 8 * block + threadIdx.x % QUAD * 2;
}

__device__ __forceinline__ float2 of_own_rows(const float *values, int block) {
    return *(const float2 *)(values + left_row(block));
}

// A thread has the scores of two entries.
template <typename Tiles> struct TransposedScorer {
    static constexpr int ROWS = Tiles::ROWS, BLOCKS = ROWS / 8;
    using Scores = float[BLOCKS][4];

    TransposedShared<Tiles> &shared;
    float scale;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP % GROUP_WARPS;
    int kept_row = threadIdx.x % WARPGROUP; // whose reference this thread moves
    float masses[BLOCKS][2] = {};

    // Over the warp's entries, for the thread's row i.
    template <typename Combine>
    __device__ __forceinline__ void share_with_warps(int i, float value, Combine combine) {
        value = column_reduce(value, combine);
        if (lane < QUAD) shared.of_warp[warp][left_row(i / 2) + i % 2] = value;
    }

    __device__ __forceinline__ void mask(Scores &scores, int first_token) const {
        int token = first_token + warp * 16 + lane / QUAD;
#pragma unroll
        for (int i = 0; i < BLOCKS * 4; i++) {
            if (token + i % 4 / 2 * 8 >= shared.visible[left_row(i / 4) + i % 2])
                scores[i / 4][i % 4] = -INFINITY;
        }
    }

    __device__ __forceinline__ void subtract(Scores &scores, float factor,
                                             const float *of_rows) const {
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            float2 own = of_own_rows(of_rows, block);
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores[block][i] = scores[block][i] * factor - (i % 2 ? own.y : own.x);
        }
    }

    // A row's largest exponent is spread over 32 threads, so its reference moves only when it must.
    // Positive floats compare as integers do, and those compare three at a time.
    static __device__ __forceinline__ bool outgrow_references(const Scores &exponents) {
        constexpr float allowed_lag = 16;
        int largest[2] = {};
#pragma unroll
        for (int i = 0; i < BLOCKS * 2; i++) {
            const float *pair = exponents[i / 2] + i % 2 * 2;
            largest[i % 2] =
                max(largest[i % 2], max(__float_as_int(pair[0]), __float_as_int(pair[1])));
        }
        return max(largest[0], largest[1]) > __float_as_int(Tiles::HEADROOM + allowed_lag);
    }

    // Only the first tile of a piece may move them down.
    __device__ __forceinline__ void move_references(Scores &exponents, bool first) {
#pragma unroll
        for (int i = 0; i < BLOCKS * 2; i++)
            share_with_warps(i, fmaxf(exponents[i / 2][i % 2], exponents[i / 2][i % 2 + 2]), Max{});
        receive<WEIGHTS_SPENT>();
        if (int row = kept_row; row < ROWS) {
            float largest = -INFINITY;
            for (const auto &of_warp : shared.of_warp) largest = fmaxf(largest, of_warp[row]);
            float shift = fmaxf(rintf(largest) - Tiles::HEADROOM, first ? NO_SCORE : 0);
            shared.references[row] += shared.shifts[row] = shift;
            shared.factors[row] = first ? 0 : fast_exp2(-shift);
        }
        sync_group<AMONG_SCORERS, WARPGROUP>();
        subtract(exponents, 1, shared.shifts);
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            float2 factor = of_own_rows(shared.factors, block);
            masses[block][0] *= factor.x, masses[block][1] *= factor.y;
        }
    }

    __device__ __forceinline__ uint2 weigh(const Scores &exponents, int block) {
        float own[4];
#pragma unroll
        for (int i = 0; i < 4; i++) masses[block][i % 2] += own[i] = fast_exp2(exponents[block][i]);
        return {pack_bf16(own[0], own[1]), pack_bf16(own[2], own[3])};
    }

    __device__ __forceinline__ void store_weights(const uint2 (&weights)[BLOCKS]) {
        uint32_t to = shared_address(shared.rows.weights) +
                      ChunkLayout{}.offset(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
#pragma unroll
        for (int i = 0; i < BLOCKS; i += 2) {
            store_matrices_transposed(to + i * BAND_BYTES, {weights[i].x, weights[i].y,
                                                            weights[i + 1].x, weights[i + 1].y});
        }
        fence_shared_writes();
    }

    __device__ __forceinline__ void run(Tiles &tiles, const BlockWork &piece) {
        receive<QUERIES_READY>();
        int tokens = uniform(piece.tokens), all_visible = shared.visible[0] - piece.first_token;
        for (int done = 0; done < tokens; done += TILE) {
            Scores scores = {};
            pin(scores);
            tiles.score(scores, tokens - done, done > 0);
            subtract(scores, scale, shared.references);
            if (done + TILE > all_visible) mask(scores, piece.first_token + done);
            bool outgrown =
                sync_group_or<AMONG_SCORERS, WARPGROUP>(done == 0 || outgrow_references(scores));
            if (outgrown) move_references(scores, done == 0);
            uint2 weights[BLOCKS];
#pragma unroll
            for (int block = 0; block < BLOCKS; block++) weights[block] = weigh(scores, block);
            if (!outgrown) receive<WEIGHTS_SPENT>();
            if (kept_row == 0) shared.rescales = outgrown && done > 0;
            store_weights(weights);
        }
#pragma unroll
        for (int i = 0; i < BLOCKS * 2; i++) share_with_warps(i, masses[i / 2][i % 2], Add{});
        send_if<WEIGHTS_READY>(true);
    }
};

// Both accumulators. A thread has two columns in each part of its half.
template <typename Tiles> struct TransposedAccumulators {
    static constexpr int ROWS = Tiles::ROWS, STAGED_ROWS = ROWS / 2, THREADS = COMBINE_THREADS;
    static constexpr int PITCH = LATENT + 4; // of results in shared memory, padded for the banks
    using Sums = float[VALUE_PARTS][ROWS / 8][4];

    const TransposedCall &call;
    TransposedShared<Tiles> &shared;
    const BlockWork &piece;

    // Rows that the piece lacks become zeros.
    __device__ __forceinline__ void load_queries() {
        constexpr int row_vectors = ENTRY_BYTES / VECTOR_BYTES,
                      chunk_vectors = row_vectors / CHUNKS;
        const uint4 *from = (const uint4 *)call.query + (int64_t)piece.first_row * row_vectors;
#pragma unroll 2
        for (unsigned i = threadIdx.x; i < ROWS * row_vectors; i += THREADS) {
            unsigned row = i / row_vectors, vector = i % row_vectors;
            bool exists = (int)row < piece.rows;
            copy_async(shared_address(shared.rows.queries[vector / chunk_vectors]) +
                           ChunkLayout{}.offset(row, vector % chunk_vectors),
                       exists ? from + i : from, exists);
        }
        commit_copies();
        if (threadIdx.x < ROWS) {
            int row = piece.first_row + min((int)threadIdx.x, piece.rows - 1);
            shared.visible[threadIdx.x] = call.visible[row / call.heads];
            shared.references[threadIdx.x] = 0;
        }
        wait_for_copies<0>();
        Tiles::prepare_queries(shared.rows);
        fence_shared_writes();
    }

    __device__ __forceinline__ void rescale(Sums &sums) const {
#pragma unroll
        for (int block = 0; block < ROWS / 8; block++) {
            float2 factor = of_own_rows(shared.factors, block);
#pragma unroll
            for (int i = 0; i < VALUE_PARTS * 4; i++)
                sums[i / 4][block][i % 4] *= i % 2 ? factor.y : factor.x;
        }
    }

    // A thread for each row.
    __device__ __forceinline__ void finish_softmax() const {
        int row = threadIdx.x;
        if (row >= piece.rows) return;
        RowTotal total = {shared.references[row], 0};
        for (const auto &of_warp : shared.of_warp) total.sum += of_warp[row];
        shared.normalisers[row] =
            total.sum == 0 ? 0 : Tiles::VALUE_FACTOR / total.sum * call.value_scale;
        if (piece.partial_row != NOT_SPLIT) {
            call.plan.scales[piece.partial_row + row].log_weight = total.log_weight();
        } else if (call.lse) {
            call.lse[piece.first_row + row] = total.log_weight() * LN_2;
        }
    }

    // By one warp. A partial result is scaled by its largest magnitude, to fit fp16.
    __device__ __forceinline__ void store_row(int row, const float *values) const {
        constexpr int runs = LATENT / 4 / WARP;
        int lane = threadIdx.x % WARP;
        Packed<float, 4> own[runs];
        float normaliser = shared.normalisers[row], largest = LEAST_MAGNITUDE;
#pragma unroll
        for (int i = 0; i < runs; i++) {
            own[i] = ((const Packed<float, 4> *)values)[i * WARP + lane];
#pragma unroll
            for (float &value : own[i].at) largest = fmaxf(largest, fabsf(value *= normaliser));
        }
        auto write = [&](uint4 *to, float factor, auto pack) {
#pragma unroll
            for (int i = 0; i < runs; i++) {
                auto word = [&](int at) {
                    return pack(own[i].at[at] * factor, own[i].at[at + 1] * factor);
                };
                __stcg((uint2 *)to + i * WARP + lane, uint2{word(0), word(2)});
            }
        };
        if (piece.partial_row == NOT_SPLIT) {
            row += piece.first_row;
            return write((uint4 *)call.output + (int64_t)row * ROW_VECTORS, 1, pack_bf16);
        }
        row += piece.partial_row;
        largest = __int_as_float(__reduce_max_sync(ALL_LANES, __float_as_int(largest)));
        float stored_scale = largest / SCALED_MAGNITUDE;
        if (lane == 0) call.plan.scales[row].scale = stored_scale;
        write(call.plan.partials + (int64_t)row * ROW_VECTORS, fast_reciprocal(stored_scale),
              pack_fp16);
    }

    template <int FIRST>
    __device__ __forceinline__ void stage_results(const Sums &sums, float *staging) const {
#pragma unroll
        for (int part = 0; part < VALUE_PARTS; part++) {
#pragma unroll
            for (int i = 0; i < STAGED_ROWS / 2; i++) {
                staging[(left_row(i / 4) + i % 2) * PITCH + Tiles::column_of(part, i % 4 / 2)] =
                    sums[part][FIRST / 8 + i / 4][i % 4];
            }
        }
    }

    // Half the rows at a time are transposed in the queries' place.
    __device__ __forceinline__ void store_results(const Sums &sums) {
        float *staging = (float *)shared.rows.queries;
        static_assert(STAGED_ROWS * PITCH * sizeof(float) <= sizeof shared.rows.queries);
        finish_softmax();
        stage_results<0>(sums, staging);
#pragma unroll 1
        for (int first = 0; first < ROWS; first += STAGED_ROWS) {
            if (first > 0) stage_results<STAGED_ROWS>(sums, staging);
            sync_group<COMBINE_SYNC, THREADS>();
#pragma unroll 1
            for (int row = threadIdx.x / WARP; row < min(STAGED_ROWS, piece.rows - first);
                 row += THREADS / WARP) {
                store_row(first + row, staging + row * PITCH);
            }
            sync_group<COMBINE_SYNC, THREADS>();
        }
    }

    __device__ __forceinline__ void run(Tiles &tiles) {
        load_queries();
        send_if<QUERIES_READY>(true);
        Sums sums = {};
        for (int tokens = uniform(piece.tokens); tokens > 0; tokens -= TILE) {
            send_if<WEIGHTS_SPENT>(true);
            receive<WEIGHTS_READY>();
            if (shared.rescales) rescale(sums);
#pragma unroll
            for (auto &part : sums) pin(part);
            tiles.accumulate(sums);
        }
        store_results(sums);
    }
};
