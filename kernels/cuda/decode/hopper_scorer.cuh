// The scorer: the warpgroup that keeps the queries in registers and turns tiles into weights.
#pragma once

#include "kernels/cuda/decode/hopper_ring.cuh"

struct Scorer {
    static constexpr int CHUNK_DEPTH = CHUNK_WIDTH / 16; // products per chunk
    static constexpr int DEPTH_BYTES = 16 * sizeof(bf16);

    const HopperCall &call;
    Ring ring;
    uint32_t queries[ROPE_CHUNK][CHUNK_DEPTH][4];
    RowTotal totals[2] = {}; // the sums are this thread's part
    int visible[2];
    uint32_t held = 0; // the barrier of a tile that is weighed but not yet announced

    __device__ explicit Scorer(const HopperCall &call) : call(call) {}

    // Where this lane points ldmatrix and stmatrix, for columns 16 * k on of the warp's rows.
    static __device__ __forceinline__ uint32_t matrix_offset(int k, ChunkLayout layout = {}) {
        return layout.offset(matrix_row(), threadIdx.x % WARP / 16) ^ k * DEPTH_BYTES;
    }

    static __device__ __forceinline__ int matrix_row() {
        return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16;
    }

    static __device__ __forceinline__ void announce_if(bool condition, uint32_t barrier) {
        barrier_arrive_if(condition && threadIdx.x % WARP == 0, barrier);
    }

    __device__ __forceinline__ void announce_held_if(bool condition) {
        announce_if(condition && held, held);
        held = condition ? 0 : held;
    }

    __device__ __forceinline__ void take_chunk(int chunk, uint32_t from) {
#pragma unroll
        for (int k = 0; k < CHUNK_DEPTH; k++) {
            uint32_t words[4];
            load_matrices(words, from ^ k * DEPTH_BYTES);
            uint4 copy = {words[0], words[1], words[2], words[3]};
            if (chunk == ROPE_CHUNK) {
                store_matrices(shared_address(shared().query_rope) + matrix_offset(k), copy);
            } else if (chunk == 0 && k == 0) {
                uint32_t offset = in_strip(matrix_row(), threadIdx.x % WARP / 16);
                store_matrices(shared_address(shared().query_strip) + offset, copy);
            } else {
#pragma unroll
                for (int i = 0; i < 4; i++) queries[chunk][k][i] = words[i];
            }
        }
    }

    // Rows that the piece lacks become zeros, whose products draw the least power.
    __device__ __forceinline__ void take_queries(const BlockWork &piece) {
        bool exists = matrix_row() < piece.rows;
        uint32_t from = exists ? ring.start() + matrix_offset(0) : shared_address(shared().zeros);
        int pitch = exists ? call.schedule.block_rows * CHUNK_ROW_BYTES : 0;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (chunk > 0 && chunk % PART_CHUNKS == 0) {
                barrier_wait(ring.filled(chunk / PART_CHUNKS), ring.parity);
            }
            take_chunk(chunk, from + chunk * pitch);
        }
        fence_shared_writes();
        sync_group<SCORER_SYNC, WARPGROUP>();
    }

    __device__ __forceinline__ void look_up_visible(const BlockWork &piece) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            unsigned row = upper_row() + 8 * half;
            visible[half] = 0;
            if (row < piece.rows) {
                visible[half] = call.visible[(piece.first_row + row) / call.heads];
            }
        }
    }

    // The previous tile is announced only near the end of these products. The accumulators'
    // products then fill the tensor cores while this tile is weighed, instead of competing now.
    __device__ __forceinline__ void start_scores(float (&scores)[8][4]) {
        announce_held_if(!barrier_passed(ring.filled(0), ring.parity)); // rather than both waiting
        Operand keys = Operand::chunks(ring.start(), call.layout);
        Operand rope = Operand::chunks(shared_address(shared().query_rope), {});
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (chunk == CHUNKS - 1) announce_held_if(true);
            if (chunk % PART_CHUNKS == 0) {
                barrier_wait(ring.filled(chunk / PART_CHUNKS), ring.parity);
                begin_products();
            }
#pragma unroll
            for (int k = 0; k < CHUNK_DEPTH; k++) {
                Operand key = keys + chunk * call.layout.chunks_apart + k * DEPTH_BYTES;
                if (chunk == 0 && k == 0) {
                    multiply(scores, Operand::strip(shared_address(shared().query_strip)), key);
                } else if (chunk == ROPE_CHUNK) {
                    multiply_add(scores, rope + k * DEPTH_BYTES, key);
                } else {
                    multiply_add(scores, queries[chunk % ROPE_CHUNK][k], key);
                }
            }
        }
        commit_products();
    }

    // Slots past the context may hold NaN, which a weight of zero would not cancel.
    __device__ __forceinline__ void clear_entries_from(int first) {
        constexpr int row_vectors = CHUNK_ROW_BYTES / VECTOR_BYTES;
#pragma unroll 1
        for (int row = first + threadIdx.x % WARPGROUP / row_vectors; row < TILE;
             row += WARPGROUP / row_vectors) {
            char *to =
                shared().stages[ring.stage] + call.layout.offset(row, threadIdx.x % row_vectors);
#pragma unroll
            for (int chunk = 0; chunk < ROPE_CHUNK; chunk++) {
                *(uint4 *)(to + chunk * call.layout.chunks_apart) = {};
            }
        }
    }

    __device__ __forceinline__ void weigh(float (&scores)[8][4], int first_token) {
        if (min(visible[0], visible[1]) < first_token + TILE) {
            int first = first_token + threadIdx.x % QUAD * 2;
            int ahead[] = {visible[0] - first, visible[1] - first};
#pragma unroll
            for (int i = 0; i < 32; i++) {
                if (i / 4 * 8 + i % 2 >= ahead[i / 2 % 2]) scores[i / 4][i % 4] = -INFINITY;
            }
        }
        float factors[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float even = scores[0][2 * half], odd = scores[0][2 * half + 1];
#pragma unroll
            for (int i = 1; i < 8; i++) {
                even = fmaxf(even, scores[i][2 * half]);
                odd = fmaxf(odd, scores[i][2 * half + 1]);
            }
            float largest = fmaxf(even, odd);
            factors[half] =
                totals[half].admit(group_reduce<QUAD>(largest, Max{}) * call.scale_log2);
        }
        if (threadIdx.x % QUAD == 0) ring.factors() = pack_bf16(factors[0], factors[1]);
#pragma unroll
        for (int i = 0; i < 32; i++) {
            float &score = scores[i / 4][i % 4];
            RowTotal &total = totals[i / 2 % 2];
            score = fast_exp2(score * call.scale_log2 - total.reference);
            total.sum += score;
        }
    }

    __device__ __forceinline__ void store_weights(const float (&weights)[8][4]) {
#pragma unroll
        for (int k = 0; k < CHUNK_DEPTH; k++) {
            const float *left = weights[2 * k], *right = weights[2 * k + 1];
            store_matrices(ring.chunk(call.layout, ROPE_CHUNK) + matrix_offset(k, call.layout),
                           {pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
                            pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])});
        }
    }

    __device__ __forceinline__ void hand_over_totals() {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            totals[half].sum = group_reduce<QUAD>(totals[half].sum, Add{});
            if (threadIdx.x % QUAD == 0) ring.totals()[upper_row() + 8 * half] = totals[half];
            totals[half] = {NO_SCORE, 0};
        }
        __syncwarp();
        announce_if(true, ring.ready());
        ring.advance();
    }

    __device__ __forceinline__ void run() {
        for (unsigned count = 0;; count++) {
            barrier_wait(ring.filled(0), ring.parity);
            const BlockWork &piece = shared().pieces[count % PIECES_AHEAD];
            int tokens = uniform(piece.tokens);
            if (tokens == 0) return hand_over_totals();
            take_queries(piece);
            hand_over_totals();
            look_up_visible(piece);
            for (int token = uniform(piece.first_token); tokens > 0;
                 token += TILE, tokens -= TILE) {
                float scores[8][4];
                start_scores(scores);
                wait_for_products(scores);
                sync_group<SCORER_SYNC, WARPGROUP>(); // every warp is done with the keys
                if (tokens < TILE) clear_entries_from(tokens);
                weigh(scores, token);
                store_weights(scores);
                fence_shared_writes();
                __syncwarp();
                held = ring.ready();
                ring.advance();
            }
            announce_held_if(true);
        }
    }
};
