// Tiles of a bf16 cache, which the transposed kernel multiplies straight from shared memory.
#pragma once

#include "kernels/cuda/decode/transposed_ring.cuh"

// The queries leave no room for two tiles, so the ring holds chunks, in the order in which they
// fall free: the rope keys, then the two accumulators' in turn.
template <int ROWS_> struct PlainTiles {
    static constexpr int ROWS = ROWS_, PLACES = RING_ROOM<ROWS> / CHUNK_BYTES;
    static constexpr int FREEING_WARPS = GROUP_WARPS;
    static constexpr float VALUE_FACTOR = 1, HEADROOM = 0;
    using Places = char[PLACES][CHUNK_BYTES];

    Places &places;
    const QueryRows<ROWS> &rows;
    RingCursor<PLACES> ring;

    static __device__ __forceinline__ void prepare_queries(QueryRows<ROWS> &) {}

    static __device__ __forceinline__ int column_of(int part, int lower) {
        return (part * HALVES + threadIdx.x / WARPGROUP) * CHUNK_WIDTH +
               threadIdx.x % WARPGROUP / WARP * 16 + lower * 8 + threadIdx.x % WARP / QUAD;
    }

    static __device__ __forceinline__ int chunk_of(int item) {
        return item == 0 ? ROPE_CHUNK : item - 1;
    }

    __device__ __forceinline__ Operand operand(int item) const {
        return Operand::chunks(shared_address(places), {}) + ring.place(item) * CHUNK_BYTES;
    }

    __device__ __forceinline__ void load(const TransposedCall &call, int request_slot,
                                         const BlockWork &piece) {
        SlotCursor<TILE> cursor = {call.cache, request_slot, piece.first_token,
                                   piece.first_token + piece.tokens};
        for (int slot; (slot = uniform(cursor.next(call.cache))) != NO_SLOT;) {
#pragma unroll 1
            for (int item = 0; item < CHUNKS; item++, ring.advance()) {
                ring.wait_until_free();
                if (!elect_one()) continue;
                barrier_expect(ring.filled(), CHUNK_BYTES);
                copy_box(shared_address(places[ring.place()]), &call.cache_map, 0, chunk_of(item),
                         slot, ring.filled(), EVICT_FIRST);
            }
        }
    }

    __device__ __forceinline__ void score(float (&scores)[ROWS / 8][4], int tokens,
                                          bool holds_weights) {
        send_if<WEIGHTS_READY>(holds_weights);
        Operand queries = rows.first_query();
        ring.head = uniform(ring.head);
#pragma unroll
        for (int item = 0; item < CHUNKS; item++) {
            ring.wait_until_filled(item);
            begin_products();
#pragma unroll
            for (int step = 0; step < CHUNK_STEPS; step++) {
                add_product<Source::shared>(scores, operand(item) + step * DEPTH_BYTES,
                                            queries + rows.query_offset(chunk_of(item), step));
            }
        }
        commit_products();
        wait_for_products(scores);
        ring.release();
        if (tokens < TILE) clear_values(tokens);
        ring.advance(CHUNKS);
    }

    // Slots past the context may hold NaN, which a weight of zero would not cancel.
    __device__ __forceinline__ void clear_values(int first_entry) {
        constexpr int row_vectors = CHUNK_ROW_BYTES / VECTOR_BYTES;
#pragma unroll
        for (int i = 0; i < TILE * row_vectors / WARPGROUP; i++) {
            int vector = i * WARPGROUP + threadIdx.x % WARPGROUP;
#pragma unroll
            for (int item = 1; item < CHUNKS; item++) {
                if (vector >= first_entry * row_vectors)
                    ((uint4 *)places[ring.place(item)])[vector] = {};
            }
        }
    }

    __device__ __forceinline__ void accumulate(float (&sums)[VALUE_PARTS][ROWS / 8][4]) {
        int first = 1 + uniform(threadIdx.x / WARPGROUP);
        ring.head = uniform(ring.head);
        begin_products();
#pragma unroll
        for (int part = 0; part < VALUE_PARTS; part++) {
            Operand values = operand(first + part * HALVES);
#pragma unroll
            for (int step = 0; step < TILE / DEPTH; step++) {
                add_product<Source::shared_transposed>(
                    sums[part], values + step * DEPTH * CHUNK_ROW_BYTES, rows.weight(step));
            }
            commit_products();
            if (part == 0) continue;
            wait_for_earlier_products();
            ring.release(first + (part - 1) * HALVES);
        }
#pragma unroll
        for (auto &part : sums) wait_for_products(part);
        ring.release(first + (VALUE_PARTS - 1) * HALVES);
        ring.advance(CHUNKS);
    }
};
