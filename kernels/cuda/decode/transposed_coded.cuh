// Tiles of an FP8 cache, whose codes become the transposed kernel's left operands in registers.
#pragma once

#include "kernels/cuda/decode/transposed_ring.cuh"
#include "kernels/cuda/fp8_codes.cuh"

// Of entries in shared memory: an odd number of vectors, for the banks.
template <bool TILED> constexpr int CODED_PITCH = CodedEntry<TILED>::BYTES | VECTOR_BYTES;

// Without tiles, keys become fp16, at one instruction a pair, and so do the queries: one above
// 65,504 fails the run. Values stay shrunken, and the weights are made large instead.
template <int ROWS_, bool TILED> struct CodedTiles {
    using Entry = CodedEntry<TILED>;
    static constexpr int ROWS = ROWS_, PITCH = CODED_PITCH<TILED>;
    static constexpr int PLACES = RING_ROOM<ROWS> / (TILE * PITCH);
    static constexpr int CODED_CHUNKS = TILED ? ROPE_CHUNK : CHUNKS;
    static constexpr int FREEING_WARPS = HALVES * GROUP_WARPS;
    static constexpr float HEADROOM = TILED ? 0 : 80, VALUE_FACTOR = TILED ? 1 : SHRINKAGE;
    static constexpr Source KEYS = TILED ? Source::registers : Source::fp16_registers;
    // Handed over amid the next tile's products, many rows' weights keep the tensor cores busy
    // while that tile is weighed.
    static constexpr int HANDOVER_CHUNK = ROWS > 32 ? 5 : 0;
    using Places = char[PLACES][TILE * PITCH];

    Places &places;
    const QueryRows<ROWS> &rows;
    RingCursor<PLACES> ring;

    // A lane's four consecutive codes stand for columns 2c, 2c + 1, 2c + 8 and 2c + 9 of a product,
    // so the queries' pairs are reordered to match.
    static __device__ __forceinline__ void prepare_queries(QueryRows<ROWS> &rows) {
        auto converted = [](uint32_t pair) {
            return TILED ? pair : pack_fp16(unpack_bf16(pair).x, unpack_bf16(pair).y);
        };
        sync_group<COMBINE_SYNC, COMBINE_THREADS>();
#pragma unroll 3
        for (unsigned i = threadIdx.x; i < CODED_CHUNKS * ROWS * CHUNK_STEPS;
             i += COMBINE_THREADS) {
            uint32_t offset = ChunkLayout{}.offset(i / CHUNK_STEPS, i % CHUNK_STEPS * 2);
            uint4 &first = *(uint4 *)((char *)rows.queries + offset);
            uint4 &second = *(uint4 *)((char *)rows.queries + (offset ^ VECTOR_BYTES));
            uint4 a = first, b = second;
            first = {converted(a.x), converted(a.z), converted(b.x), converted(b.z)};
            second = {converted(a.y), converted(a.w), converted(b.y), converted(b.w)};
        }
    }

    static __device__ __forceinline__ int column_of(int part, int lower) {
        return threadIdx.x / WARP * CHUNK_WIDTH + part * 16 + threadIdx.x % WARP / QUAD * 2 + lower;
    }

    // Lane i copies a tile's box i.
    __device__ __forceinline__ void load(const TransposedCall &call, int request_slot,
                                         const BlockWork &piece) {
        int own = threadIdx.x % WARP * call.box_entries, end = piece.first_token + piece.tokens;
        SlotCursor<TILE> cursor = {call.cache, request_slot, piece.first_token + own,
                                   own < TILE ? end : 0};
        int slot = cursor.next(call.cache);
        while (int boxes = __popc(__ballot_sync(ALL_LANES, slot != NO_SLOT))) {
            ring.wait_until_free();
            if (own == 0) barrier_expect(ring.filled(), boxes * call.box_entries * PITCH);
            __syncwarp();
            if (slot != NO_SLOT) {
                copy_box(shared_address(entry(own)), &call.cache_map, 0, 0, slot, ring.filled(),
                         EVICT_FIRST);
            }
            slot = cursor.next(call.cache);
            ring.advance();
        }
    }

    __device__ __forceinline__ char *entry(int index) const {
        return places[ring.place()] + index * PITCH;
    }

    __device__ __forceinline__ float scale_of(int index, int tile) const {
        return ((const float *)(entry(index) + Entry::SCALES))[tile];
    }

    // Where this lane points ldmatrix, for 32 bytes of 16 entries.
    __device__ __forceinline__ uint32_t matrices_at(int first_entry) const {
        return shared_address(entry(first_entry + threadIdx.x % 16)) +
               threadIdx.x % WARP / 16 * VECTOR_BYTES;
    }

    static __device__ __forceinline__ uint32_t widen(uint32_t word, uint32_t selector,
                                                     uint32_t factors) {
        uint32_t pair = shrunken_pair(word, selector);
        return TILED ? multiply_pairs(pair, factors) : pair;
    }

    static __device__ __forceinline__ uint4 fp16_fragment(uint32_t upper, uint32_t lower) {
        uint4 pairs;
        asm("{ .reg .b16 a, b, c, d; mov.b32 {a, c}, %4; mov.b32 {b, d}, %5;"
            "cvt.rn.f16x2.e4m3x2 %0, a; cvt.rn.f16x2.e4m3x2 %1, b;"
            "cvt.rn.f16x2.e4m3x2 %2, c; cvt.rn.f16x2.e4m3x2 %3, d; }"
            : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
            : "r"(upper), "r"(lower));
        return pairs;
    }

    // The keys of two products, from the factors of the lane's upper and lower entry.
    static __device__ __forceinline__ void widen_keys(uint4 *keys, const uint32_t (&words)[4],
                                                      const uint32_t (&factors)[2]) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            uint32_t upper = words[2 * i], lower = words[2 * i + 1];
            if (!TILED) {
                keys[i] = fp16_fragment(upper, lower);
            } else {
                keys[i] = {widen(upper, LOW_CODES, factors[0]), widen(lower, LOW_CODES, factors[1]),
                           widen(upper, HIGH_CODES, factors[0]),
                           widen(lower, HIGH_CODES, factors[1])};
            }
        }
    }

    // While a chunk's products run, the next one's keys are widened and the third's are loaded.
    __device__ __forceinline__ void score(float (&scores)[ROWS / 8][4], int tokens,
                                          bool holds_weights) {
        int lane = threadIdx.x % WARP, first_entry = threadIdx.x % WARPGROUP / WARP * 16;
        uint32_t from = matrices_at(first_entry), words[CHUNK_STEPS][4], factors[2] = {};
        Operand queries = rows.first_query();
        if (HANDOVER_CHUNK == 0) send_if<WEIGHTS_READY>(holds_weights);
        ring.wait_until_filled();
        load_matrices(words[0], from);
        load_matrices(words[1], from + 2 * DEPTH);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            uint4 keys[CHUNK_STEPS];
            if (chunk < CODED_CHUNKS) {
#pragma unroll
                for (int i = 0; TILED && chunk % 2 == 0 && i < 2; i++) {
                    float scale = scale_of(first_entry + lane / QUAD + 8 * i, chunk / 2);
                    factors[i] = restoring_factors(scale, scale);
                }
                widen_keys(keys, words[0], factors);
                widen_keys(keys + 2, words[1], factors);
            } else {
#pragma unroll
                for (int step = 0; step < CHUNK_STEPS; step++)
                    load_matrices(words[step], from + Entry::ROPE_START + step * DEPTH_BYTES);
                memcpy(keys, words, sizeof keys);
            }
            pin(keys);
#pragma unroll
            for (int i = 0; chunk + 1 < CODED_CHUNKS && i < 2; i++)
                load_matrices(words[i], from + (chunk + 1) * CHUNK_WIDTH + i * 2 * DEPTH);
            if (chunk > 0 && chunk == HANDOVER_CHUNK) send_if<WEIGHTS_READY>(holds_weights);
            begin_products();
#pragma unroll
            for (int step = 0; step < CHUNK_STEPS; step++) {
                add_product<KEYS>(scores, keys[step], queries + rows.query_offset(chunk, step));
            }
            commit_products();
            wait_for_earlier_products();
        }
        wait_for_products(scores);
        if (TILED) __syncwarp(); // other lanes have read the scales
        // Past the context a scale may be NaN, which a weight of zero would not cancel.
        if (TILED && lane < 16 && first_entry + lane >= tokens)
            *(uint4 *)(entry(first_entry + lane) + Entry::SCALES) = {};
        ring.advance();
    }

    __device__ __forceinline__ void load_values(uint32_t (&words)[2][4], int step) const {
        uint32_t from = matrices_at(step * DEPTH) + threadIdx.x / WARP * CHUNK_WIDTH;
        load_matrices_transposed(words[0], from);
        load_matrices_transposed(words[1], from + 2 * DEPTH);
    }

    // Transposed, a lane's word holds two columns of two entries.
    __device__ __forceinline__ void accumulate(float (&sums)[VALUE_PARTS][ROWS / 8][4]) {
        uint32_t words[2][4];
        load_values(words, 0);
#pragma unroll
        for (int step = 0; step < TILE / DEPTH; step++) {
            uint32_t factors[2] = {};
#pragma unroll
            for (int i = 0; TILED && i < 2; i++) {
                int index = step * DEPTH + 8 * i + threadIdx.x % QUAD * 2;
                int tile = threadIdx.x / WARP * CHUNK_WIDTH / FP8_BLOCK;
                factors[i] = restoring_factors(scale_of(index, tile), scale_of(index + 1, tile));
            }
            uint4 values[VALUE_PARTS];
#pragma unroll
            for (int part = 0; part < VALUE_PARTS; part++) {
                uint32_t first = words[part / 2][part % 2 * 2],
                         second = words[part / 2][part % 2 * 2 + 1];
                values[part] = {
                    widen(first, EVEN_CODES, factors[0]), widen(first, ODD_CODES, factors[0]),
                    widen(second, EVEN_CODES, factors[1]), widen(second, ODD_CODES, factors[1])};
            }
            pin(values);
            if (step + 1 < TILE / DEPTH) load_values(words, step + 1);
            begin_products();
#pragma unroll
            for (int part = 0; part < VALUE_PARTS; part++) {
                add_product<Source::registers>(sums[part], values[part], rows.weight(step));
            }
            commit_products();
            if (step + 1 == TILE / DEPTH) ring.release();
            wait_for_earlier_products();
        }
#pragma unroll
        for (auto &part : sums) wait_for_products(part);
        ring.advance();
    }
};
