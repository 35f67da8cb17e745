// The shared memory of the Hopper kernel, and the ring of stages that its warpgroups pass along.
//
// A stage holds one item: a piece's queries, or one of the tiles that follow them. The loader fills
// it, the scorer makes it ready, and the accumulators free it. The scorer writes a tile's softmax
// weights over its rope keys, which are spent by then; that is what leaves room for three stages.
#pragma once

#include "kernels/cuda/decode/combine.cuh"
#include "kernels/cuda/decode/entry_maps.cuh"
#include "kernels/cuda/prefetch.cuh"

constexpr int STAGES = 3;
constexpr int STAGE_BYTES = CHUNKS * CHUNK_BYTES;
constexpr int PARTS = 3, PART_CHUNKS = CHUNKS / PARTS; // work on a stage starts with its first part
constexpr int ACCUMULATORS = 2;                        // warpgroups, each with half the latent
constexpr int PIECES_AHEAD = 4;                        // the loader leads by fewer than this
constexpr int SCORER_SYNC = COMBINE_SYNC + 1;

// Each copy takes time to issue, so where boxes are smaller than a tile, a stage is laid out band
// by band and one copy takes a whole box. Otherwise it is laid out chunk by chunk, and arrives in
// parts.
struct HopperCall : DecodeCall {
    CUtensorMap query_map, cache_map;
    int box_entries;
    ChunkLayout layout; // of tiles
    Prefetch next_weights[2];
};

struct HopperShared {
    char stages[STAGES][STAGE_BYTES];
    char query_rope[CHUNK_BYTES];
    char query_strip[STRIP_BYTES]; // 16 more columns, for which the scorer has no registers
    uint32_t zeros[WARP];          // one row of a chunk
    uint32_t factors[STAGES][HOPPER_BLOCK_ROWS / 2]; // of an upper and a lower row, in bf16
    SplitRange range;
    Unit unit; // the loader's
    int next_row, query_row;
    unsigned pieces_taken;
    BlockWork pieces[PIECES_AHEAD]; // one with no tokens ends the block's work
    SplitUnit split_units[2];
    uint64_t filled[STAGES][PARTS], ready[STAGES], freed[STAGES];
    int split, member;
};

__device__ __forceinline__ HopperShared &shared() {
    extern __shared__ __align__(1024) char hopper_memory[];
    return *(HopperShared *)hopper_memory;
}

// A role's place in the ring.
struct Ring {
    int stage = 0, parity = 0;

    __device__ __forceinline__ void advance() {
        stage = stage == STAGES - 1 ? 0 : stage + 1;
        parity ^= stage == 0;
    }
    __device__ __forceinline__ uint32_t start() const {
        return shared_address(shared().stages) + stage * STAGE_BYTES;
    }
    __device__ __forceinline__ uint32_t chunk(ChunkLayout layout, int index) const {
        return start() + index * layout.chunks_apart;
    }
    // Once read, the item after a piece's last tile carries that piece's totals, then its results.
    __device__ __forceinline__ uint4 *staging() const {
        return (uint4 *)shared().stages[stage];
    }
    __device__ __forceinline__ RowTotal *totals() const {
        return (RowTotal *)(staging() + HOPPER_BLOCK_ROWS * STAGING_PITCH);
    }
    __device__ __forceinline__ uint32_t &factors() const {
        return shared().factors[stage][threadIdx.x % WARPGROUP / QUAD];
    }
    __device__ __forceinline__ uint32_t filled(int part) const {
        return shared_address(shared().filled) + (stage * PARTS + part) * sizeof(uint64_t);
    }
    __device__ __forceinline__ uint32_t ready() const {
        return shared_address(shared().ready) + stage * sizeof(uint64_t);
    }
    __device__ __forceinline__ uint32_t freed() const {
        return shared_address(shared().freed) + stage * sizeof(uint64_t);
    }
};

// The upper of the two accumulator rows that a thread holds; the lower is eight further on.
__device__ __forceinline__ int upper_row() {
    return threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / QUAD;
}
