// The Hopper product kernel's division of work. A tile is some weight rows by one group of input
// rows; a step is 128 bytes of each of those weight rows, and fills one stage in shared memory; an
// item, which a block takes at a time, is a run of tiles or a split of one tile's steps.
#pragma once

#include "kernels/cuda/prefetch.cuh"
#include "kernels/cuda/products/grid.cuh"
#include "kernels/cuda/residency.cuh"

#include <cuda.h>

#include <type_traits>

constexpr int PANEL = 64; // the weight rows of one instruction
constexpr int MULTIPLIERS = 2, MULTIPLYING_WARPS = 4 * MULTIPLIERS; // warpgroups
constexpr int MULTIPLYING_THREADS = MULTIPLYING_WARPS * WARP, LOADING_THREADS = 3 * WARP;
constexpr int PRODUCT_THREADS = MULTIPLYING_THREADS + LOADING_THREADS + WARP;
constexpr int STEP_BYTES = 128, STAGE_ALIGNMENT = 8 * STEP_BYTES, MOST_STAGES = 12;
constexpr int MOST_SPLITS = 12; // a thread has registers to read as many partial sums at once
constexpr int SLICE_ROWS = 8;   // of the input, in one result of mma_bf16
constexpr int ROW_STEP = 32;    // a variant with two panels has code for each multiple

// Each warpgroup multiplies PANELS panels by up to ROWS rows.
template <typename Format_, bool FP8_INPUTS_, int PANELS_, int ROWS_> struct StageLayout {
    using Format = Format_;
    static constexpr bool FP8_INPUTS = FP8_INPUTS_;
    static constexpr int PANELS = PANELS_, ROWS = ROWS_, WEIGHT_ROWS = MULTIPLIERS * PANELS * PANEL;
    static constexpr int COLUMNS = STEP_BYTES * 8 / Format::BITS, INPUT_SIZE = FP8_INPUTS ? 1 : 2;
    static constexpr int INPUT_CHUNKS = COLUMNS * INPUT_SIZE / STEP_BYTES;
    static constexpr int ROW_SCALE_BYTES =
        Format::BLOCK ? COLUMNS / Format::BLOCK * sizeof(typename Format::Scale) : 0;
    // FP8 scales are copied once for each band of 8 rows.
    static constexpr int SCALE_ROWS = std::is_same_v<Format, Fp8Weights> ? 8 : 1;
    // The weights come first.
    static constexpr int INPUTS = WEIGHT_ROWS * STEP_BYTES, INPUT_CHUNK_BYTES = ROWS * STEP_BYTES;
    static constexpr int WEIGHT_SCALES = INPUTS + INPUT_CHUNKS * INPUT_CHUNK_BYTES;
    static constexpr int INPUT_SCALES = WEIGHT_SCALES + WEIGHT_ROWS / SCALE_ROWS * ROW_SCALE_BYTES;
    static constexpr int END = INPUT_SCALES + (FP8_INPUTS ? ROWS * sizeof(float) : 0);
    static constexpr int BYTES = (END + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
    // After the stages, each warpgroup with two panels has two buffers: see turn_and_store.
    static constexpr int TURN_BYTES =
        PANELS == 1 ? 0 : 2 * SLICE_ROWS * PANELS * PANEL * sizeof(bf16);
    static constexpr int TURN_BUFFERS = 2;
};

struct ProductPlan {
    struct Part {
        CUtensorMap weights; // a gated tile has 8 gate rows and their 8 up rows in turn
        Product product;
        int groups, group_rows; // of a head; a routed product's are on the device
        int tile_rows;          // of weights; a stage may have room for more
        int tiles, tile_outputs, steps;
        int splits, run, runs; // a tile has `splits` items, or an item has `run` tiles
        int first_slot;        // in `partial_sums`, where a split product has one for each item
        bool in_runs;          // see TileOutput
        bool tiles_first;      // adjacent items share their inputs, not their weights
        unsigned awaited;      // the progress at which its input is complete; 0: it counts instead

        // At most, if it is routed.
        int items() const {
            return groups * product.heads * runs * splits;
        }
    } parts[ProductList::CAPACITY];
    int count, stages;
    int first_queued; // earlier items belong to the blocks of the same number
    unsigned *queue;
    uint4 *partial_sums;
    Prefetch experts; // while the routing is unknown
};

// Where a tile's results go. The loader works it out ahead, so that no sum waits for it.
struct alignas(VECTOR_BYTES) TileOutput {
    char *data;  // of its first row and output
    int stride;  // in bytes
    int outputs; // of the item, from there on
    int rows;
    bool gated, fp32, accumulate;
    bool in_runs; // plain bf16, whose runs of 8 are aligned
    int tile_outputs;

    __device__ __forceinline__ TileOutput skip(int count) const {
        TileOutput rest = *this;
        rest.data += count * (fp32 ? 4 : 2), rest.outputs -= count;
        return rest;
    }
    __device__ __forceinline__ char *row(int row) const {
        __builtin_assume(__isGlobal(data));
        return data + (int64_t)row * stride;
    }
};

struct Item {
    TileOutput output;
    int part; // negative after the last item
    int tiles, steps, first_step;
    int split, splits, slot;
    bool counts_progress;
    TileWork work;
};

// Rows' scales are stored so that a lane reads those of two slices at once.
__device__ __forceinline__ int input_scale_place(unsigned row) {
    return row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2;
}

// The start of shared memory. The stages follow.
struct ProductShared {
    static constexpr int ITEMS = 16;
    static_assert(ITEMS > MOST_STAGES + 1,
                  "every item fills a stage, so none is overwritten early");

    uint64_t full[MOST_STAGES], empty[MOST_STAGES], published[ITEMS];
    uint64_t turn; // passes once the earlier kernels have ended
    Item items[ITEMS];
};

// What the host needs to know of a StageLayout.
struct HopperVariant {
    void (*kernel)(ProductPlan);
    DType type;
    bool fp8_inputs;
    int rows, weight_rows, step_columns, stage_bytes, turn_bytes;

    bool expands() const {
        return type != DTYPE_BF16 && !fp8_inputs;
    }
    size_t shared_bytes(int stages) const {
        return sizeof(ProductShared) + STAGE_ALIGNMENT + turn_bytes + stages * stage_bytes;
    }
    bool splits() const {
        return weight_rows == MULTIPLIERS * PANEL;
    }
};

// The narrowest that takes `rows` rows, or else the widest.
const HopperVariant &hopper_variant(DType type, bool fp8_inputs, int rows);
