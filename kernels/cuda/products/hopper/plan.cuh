// The Hopper product kernel's division of work. A tile is some weight rows by one group of input
// rows; a step is 128 bytes of each of those weight rows, and fills one stage in shared memory; an
// item, which a block takes at a time, is a run of tiles or a split of one tile's steps.
#pragma once

#include "kernels/cuda/products/grid.cuh"

#include <cuda.h>

constexpr int PANEL = 64; // the weight rows of one instruction
constexpr int MULTIPLIERS = 2, MULTIPLYING_WARPS = 4 * MULTIPLIERS; // warpgroups
constexpr int MULTIPLYING_THREADS = MULTIPLYING_WARPS * WARP, LOADING_THREADS = 3 * WARP;
constexpr int PRODUCT_THREADS = MULTIPLYING_THREADS + LOADING_THREADS + WARP;
constexpr int STEP_BYTES = 128, STAGE_ALIGNMENT = 8 * STEP_BYTES, MOST_STAGES = 12;

// Each warpgroup multiplies PANELS panels by up to ROWS rows.
template <typename Format_, bool FP8_INPUTS_, int PANELS_, int ROWS_> struct StageLayout {
    using Format = Format_;
    static constexpr bool FP8_INPUTS = FP8_INPUTS_;
    static constexpr int PANELS = PANELS_, ROWS = ROWS_, WEIGHT_ROWS = MULTIPLIERS * PANELS * PANEL;
    static constexpr int COLUMNS = STEP_BYTES * 8 / Format::BITS, INPUT_SIZE = FP8_INPUTS ? 1 : 2;
    static constexpr int INPUT_CHUNKS = COLUMNS * INPUT_SIZE / STEP_BYTES;
    static constexpr int ROW_SCALE_BYTES =
        Format::BLOCK ? COLUMNS / Format::BLOCK * sizeof(typename Format::Scale) : 0;
    // The weights come first.
    static constexpr int INPUTS = WEIGHT_ROWS * STEP_BYTES, INPUT_CHUNK_BYTES = ROWS * STEP_BYTES;
    static constexpr int WEIGHT_SCALES = INPUTS + INPUT_CHUNKS * INPUT_CHUNK_BYTES;
    static constexpr int INPUT_SCALES = WEIGHT_SCALES + WEIGHT_ROWS * ROW_SCALE_BYTES;
    static constexpr int END = INPUT_SCALES + (FP8_INPUTS ? ROWS * sizeof(float) : 0);
    static constexpr int BYTES = (END + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
};

struct ProductPlan {
    struct Part {
        CUtensorMap weights; // a gated tile has 8 gate rows and their 8 up rows in turn
        Product product;
        int groups, group_rows; // of a head; a routed product's are on the device
        int tiles, tile_outputs, steps;
        int splits, run, runs; // a tile has `splits` items, or an item has `run` tiles
        int first_slot;        // in `partial_sums`, where a split product has one for each item
        bool tiles_first;      // adjacent items share their inputs, not their weights
        unsigned awaited;      // the progress at which its input is complete; 0: it counts instead
    } parts[ProductList::CAPACITY];
    int count, stages;
    unsigned *queue;
    uint4 *partial_sums;
};

struct Item {
    int part; // negative after the last item
    BlockWork work;
    int tiles, first_step, steps, split, slot;
};

// The start of shared memory. The stages follow.
struct ProductShared {
    static constexpr int ITEMS = 16, TURN_ROWS = 16, TURN_STRIDE = 20;
    static_assert(ITEMS > MOST_STAGES + 1,
                  "every item fills a stage, so none is overwritten early");

    uint64_t full[MOST_STAGES], empty[MOST_STAGES], published[ITEMS];
    Item items[ITEMS];
    alignas(
        VECTOR_BYTES) float turned[MULTIPLYING_WARPS][TURN_ROWS][TURN_STRIDE]; // see results.cuh
};

// What the host needs to know of a StageLayout.
struct HopperVariant {
    void (*kernel)(ProductPlan);
    DType type;
    bool fp8_inputs;
    int rows, weight_rows, step_columns, stage_bytes;

    bool splits() const {
        return weight_rows == MULTIPLIERS * PANEL;
    }
};

// The narrowest that takes `rows` rows, or else the widest.
const HopperVariant &hopper_variant(DType type, bool fp8_inputs, int rows);
