// How a decode call is shared among the multiprocessors.
//
// A query row is one head of one token, and a tile is 64 cache entries. Blocks work in splits: the
// members take different query rows through the same tiles at the same time, so memory is read once
// per split. A unit is as many rows of one span as a split takes at once. The planner lays the
// tiles of all units along a line and gives each split an equal range, its quota. A unit that
// crosses into another range is split: its splits write partial results, which are then combined.
#pragma once

#include "kernels/cuda/common.cuh"

constexpr int LATENT = 512, ROPE = 64, ENTRY = LATENT + ROPE;
constexpr int ENTRY_BYTES = ENTRY * sizeof(bf16);
constexpr int TILE = 64;
constexpr int MAX_WORKERS = 256; // blocks of one launch

// Where the parts of a cache entry lie at the production shape; see kernels/cache_entry.h.
template <CacheEncoding FORMAT> struct EntryLayout {
    static constexpr bool CODED = FORMAT != CACHE_PLAIN, SCALED = FORMAT == CACHE_FP8_TILES;
    static constexpr int LATENT_BYTES = LATENT * (CODED ? 1 : sizeof(bf16));
    static constexpr int SCALES = LATENT_BYTES; // if SCALED
    static constexpr int ROPE_START = SCALES + (SCALED ? LATENT / FP8_BLOCK * sizeof(float) : 0);
    static constexpr int BYTES = ROPE_START + ROPE * (FORMAT == CACHE_FP8 ? 1 : sizeof(bf16));
};
template <bool TILED> using CodedEntry = EntryLayout<TILED ? CACHE_FP8_TILES : CACHE_FP8>;

// What the host decides, from the call's bounds alone.
struct Schedule {
    int block_rows; // query rows that a block takes at once
    int blocks_per_split, splits;
    int passes;     // a split makes over a unit; above 1 only where the stale planner misjudged its
                    // rows
    int split_cost; // of writing and combining partial results, in tiles
    bool prefetches;      // the next products' weights, for which splits may be left idle
    bool blocks_may_meet; // all run at once, so they can wait for each other

    __host__ __device__ int workers() const {
        return splits * blocks_per_split;
    }
    __host__ __device__ int pass_rows() const {
        return blocks_per_split * block_rows;
    }
    __host__ __device__ int unit_rows() const {
        return passes * pass_rows();
    }
};

constexpr int END_OF_LINE = INT32_MAX; // the start of the unit after the last

struct alignas(16) Unit {
    int start;                 // on the line
    int first_row, rows;       // query rows
    int request_slot, context; // the entries that its span's last row sees
    int index;                 // among the units
    int first_split, last_split;

    __device__ int tiles() const {
        return (context + TILE - 1) / TILE;
    }
};

// All that a split needs to start, so that a single load stands before its first copy.
struct alignas(16) SplitRange {
    Unit first; // the first unit that ends after `begin`
    int begin, end;
    int first_slot; // of the first entry that it reads
};

constexpr int PARTIAL_SEGMENTS = 8; // the most that a kernel cuts a row into, each with its scale
constexpr int ROW_VECTORS = LATENT * sizeof(bf16) / VECTOR_BYTES;
constexpr int ARRIVAL_STRIDE = 32; // a cache line for each counter

struct alignas(8) PartialScale {
    float log_weight; // log2 of the softmax denominator
    float scale;      // takes the stored values to normalised ones
};

// Scratch memory.
struct DecodePlan {
    SplitRange *ranges; // [splits + 1]
    Unit *units;
    unsigned *arrivals;   // [workers] how many splits have finished the split unit that starts here
    uint4 *partials;      // [partial rows, ROW_VECTORS] fp16
    PartialScale *scales; // [partial rows, segments]
};

// Reads the plan past L1, which may still hold the last one until wait_for_earlier_kernels.
template <typename T> __device__ __forceinline__ T read_plan(const T *from) {
    T value;
#pragma unroll
    for (unsigned i = 0; i < sizeof(T) / sizeof(int4); i++) {
        int4 words = __ldcg((const int4 *)from + i);
        memcpy((int4 *)&value + i, &words, sizeof words);
    }
    return value;
}

// The argument of the attention kernels.
struct DecodeCall {
    const bf16 *query;
    bf16 *output;
    float *lse;
    const int32_t *visible;
    PagedCache cache;
    int heads;
    float scale_log2;
    float value_scale; // of an FP8 cache without tiles; scale_log2 includes it too
    Schedule schedule;
    DecodePlan plan;
};

// A split unit's partial results are consecutive. Adding its first split keeps them clear of the
// previous unit's, which may end in that same split.
__device__ __forceinline__ int first_partial_row(const Schedule &schedule, int first_split,
                                                 int split) {
    return (first_split + split) * schedule.unit_rows();
}

constexpr int NOT_SPLIT = -1;

// What one block does in one go.
struct BlockWork {
    int first_row, rows;
    int first_token, tokens; // the last tile may be partial
    int partial_row;         // where its results go, or NOT_SPLIT for the output
};

// The piece that starts `row` rows into the unit. It has no rows if the unit has too few.
__device__ __forceinline__ BlockWork block_work(const Schedule &schedule, const SplitRange &range,
                                                const Unit &unit, int split, int row) {
    int first_token = max(range.begin - unit.start, 0) * TILE;
    int end_token = min(min(range.end - unit.start, unit.tiles()) * TILE, unit.context);
    bool whole = first_token == 0 && end_token == unit.context;
    return {unit.first_row + row, max(min(unit.rows - row, schedule.block_rows), 0), first_token,
            end_token - first_token,
            whole ? NOT_SPLIT : first_partial_row(schedule, unit.first_split, split) + row};
}

// The planner ends before any later kernel starts, so read_plan needs no wait.
void plan_decode(CudaDevice *device, const Rows &rows, const DecodeCall &call);

constexpr int AMPERE_BLOCK_ROWS = 32, HOPPER_BLOCK_ROWS = 64, TRANSPOSED_BLOCK_ROWS = 80;
void attend_ampere(CudaDevice *device, const DecodeCall &call);
bool copy_engine_serves(const PagedCache &cache);
void attend_hopper(CudaDevice *device, const DecodeCall &call, const AttendLatentArgs &args);
void attend_transposed(CudaDevice *device, const DecodeCall &call);
