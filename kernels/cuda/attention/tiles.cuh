// The tensor-core kernel's tiles in shared memory, and the copies that fill them.
#pragma once

#include "kernels/cuda/attention/problem.cuh"
#include "kernels/cuda/fp8_codes.cuh"
#include "kernels/cuda/mma.cuh"

// A tile is stored as bands of BAND columns. A row of a band is 128 bytes, whose vectors are
// swizzled as both ldmatrix and wgmma want.
constexpr int BAND = 64, BAND_ROW_BYTES = BAND * sizeof(bf16);
constexpr int VECTOR = VECTOR_BYTES / sizeof(bf16), BAND_VECTORS = BAND / VECTOR;
constexpr int WARP_QUERIES = 16;

template <int ROWS> __device__ __forceinline__ uint32_t tile_offset(int row, int vector) {
    return (vector / BAND_VECTORS * ROWS + row) * BAND_ROW_BYTES +
           ((vector ^ row) % BAND_VECTORS) * VECTOR_BYTES;
}

// Fills a vector of a tile from a cache of bf16, or of FP8 codes. Those land in the vector's first
// half, and the same thread then widens them. Their scales apply to the scores and the results.
template <typename Cached> struct CachedVector {
    static constexpr bool CODED = sizeof(Cached) == 1;

    static __device__ __forceinline__ void copy(uint32_t to, const Cached *from, bool valid) {
        if (!CODED) return copy_async(to, from, valid);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from),
                     "r"(valid ? VECTOR : 0)
                     : "memory");
    }

    // Vectors 0 to COUNT - 1, which lie at `address(i)`.
    template <int COUNT, typename Address>
    static __device__ __forceinline__ void widen([[maybe_unused]] Address address) {
        if constexpr (CODED) {
            uint2 codes[COUNT];
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                codes[i] = *(uint2 *)__cvta_shared_to_generic(address(i));
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                *(uint4 *)__cvta_shared_to_generic(address(i)) = widen_codes(codes[i], 1);
        }
    }

    static __device__ __forceinline__ float scale_of(const EntryFormat &format) {
        return CODED ? format.scale : 1;
    }
};

// Narrower keys and values are padded with zeros.
template <typename Cached_, int KEY_WIDTH_, int VALUE_WIDTH_, int WARPS, int KEYS_, int STAGES_>
struct Tiles {
    using Cached = Cached_;
    static constexpr int KEY_WIDTH = KEY_WIDTH_, VALUE_WIDTH = VALUE_WIDTH_;
    static constexpr int KEYS = KEYS_, STAGES = STAGES_;
    static constexpr int THREADS = WARPS * WARP, QUERIES = WARPS * WARP_QUERIES;
    static constexpr int QUERY_BYTES = QUERIES * KEY_WIDTH * sizeof(bf16);
    static constexpr int KEY_BYTES = KEYS * KEY_WIDTH * sizeof(bf16);
    static constexpr int STAGE_BYTES = KEY_BYTES + KEYS * VALUE_WIDTH * sizeof(bf16);
    static constexpr int BYTES = QUERY_BYTES + STAGES * STAGE_BYTES;
};

// Stage s receives the keys of step s and the values of step s - 1, which are multiplied together.
// Eight threads copy a row of a band.
template <typename Shape> class StageCopier {
    using Cached = typename Shape::Cached;
    static constexpr int ROWS_PER_PASS = Shape::THREADS / BAND_VECTORS;
    static constexpr int ROWS_PER_WARP = WARP / BAND_VECTORS, PASSES = Shape::KEYS / ROWS_PER_PASS;

    const Problem &problem;
    const Piece &piece;
    int key_head, end_key;
    int row = threadIdx.x / BAND_VECTORS, column = threadIdx.x % BAND_VECTORS * VECTOR;
    // Each lane looks up the slot of one row that its warp copies, a step ahead.
    int own_key, next_slot = NO_SLOT, key_slot = NO_SLOT, value_slot = NO_SLOT;

    __device__ __forceinline__ int slot_in_pass(int slot, int pass) const {
        return __shfl_sync(ALL_LANES, slot, pass * ROWS_PER_WARP + row % ROWS_PER_WARP);
    }

    __device__ __forceinline__ const Cached *start_of(HeadView view, int slot) const {
        // One 32-bit multiplication. NO_SLOT reads nothing, but keeps a valid address.
        const char *first = (const char *)(head_of<Cached>(view, 0, key_head) + column);
        return (const Cached *)(first +
                                (int64_t)max(slot, 0) * (int)(view.row_stride * sizeof(Cached)));
    }

    __device__ __forceinline__ void advance() {
        value_slot = key_slot;
        key_slot = next_slot;
        next_slot = own_key < end_key ? slot_of(problem, piece, own_key) : NO_SLOT;
        own_key += Shape::KEYS;
    }

  public:
    __device__ __forceinline__ StageCopier(const Problem &problem, const Piece &piece, int key_head,
                                           int end_key)
        : problem(problem), piece(piece), key_head(key_head), end_key(end_key) {
        int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
        own_key = piece.first_key + lane / ROWS_PER_WARP % PASSES * ROWS_PER_PASS +
                  warp * ROWS_PER_WARP + lane % ROWS_PER_WARP;
        advance();
        advance();
    }

    __device__ __forceinline__ void copy_queries(uint32_t tile) const {
#pragma unroll
        for (int query = row; query < row + Shape::QUERIES; query += ROWS_PER_PASS) {
            int index = piece.first_query + min(query, piece.queries - 1);
            const bf16 *from = problem.at<bf16>(problem.query, index, key_head);
#pragma unroll
            for (int at = column; at < column + Shape::KEY_WIDTH; at += BAND) {
                copy_async(tile + tile_offset<Shape::QUERIES>(query, at / VECTOR), from + at,
                           query < piece.queries && at < problem.key_width);
            }
        }
    }

    __device__ __forceinline__ void copy_stage(uint32_t stage) {
        constexpr int band_bytes = Shape::KEYS * BAND_ROW_BYTES;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            uint32_t to =
                stage + tile_offset<Shape::KEYS>(row + pass * ROWS_PER_PASS, column / VECTOR);
            int slot = slot_in_pass(key_slot, pass);
            const Cached *front = start_of(problem.front, slot);
            const Cached *back = start_of(problem.back, slot) - problem.front_width;
#pragma unroll
            for (int at = 0; at < Shape::KEY_WIDTH; at += BAND, to += band_bytes) {
                CachedVector<Cached>::copy(to,
                                           (column + at < problem.front_width ? front : back) + at,
                                           slot != NO_SLOT && column + at < problem.key_width);
            }
            slot = slot_in_pass(value_slot, pass);
            const Cached *values = start_of(problem.values, slot);
#pragma unroll
            for (int at = 0; at < Shape::VALUE_WIDTH; at += BAND, to += band_bytes) {
                CachedVector<Cached>::copy(to, values + at,
                                           slot != NO_SLOT && column + at < problem.value_width);
            }
        }
        commit_copies();
        advance();
    }

    __device__ __forceinline__ void widen_stage(uint32_t stage) const {
        constexpr int bands = (Shape::KEY_WIDTH + Shape::VALUE_WIDTH) / BAND;
        CachedVector<Cached>::template widen<PASSES * bands>([&](int i) {
            return stage + tile_offset<Shape::KEYS>(row + i / bands * ROWS_PER_PASS,
                                                    i % bands * BAND_VECTORS + column / VECTOR);
        });
    }
};
