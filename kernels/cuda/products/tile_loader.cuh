// Copies the tiles of a product to shared memory.
#pragma once

#include "kernels/cuda/products/tile_stores.cuh"

constexpr int PIECES = TILE_ROW_BYTES / VECTOR_BYTES, PIECE_COLUMNS = STAGE_COLUMNS / PIECES;

template <int INPUT_ROWS_, int PANELS_, int STAGES_, int RESIDENT_> struct TileShape {
    static constexpr int PANELS = PANELS_, STAGES = STAGES_, RESIDENT = RESIDENT_;
    static constexpr int THREADS = INPUT_ROWS_ / WARPGROUP_ROWS * WARPGROUP;
    static constexpr int INPUT_ROWS = INPUT_ROWS_, WEIGHT_ROWS = PANELS * PANEL_ROWS;
    static constexpr int WEIGHTS_OFFSET = INPUT_ROWS * TILE_ROW_BYTES;
    static constexpr int STAGE_BYTES = WEIGHTS_OFFSET + WEIGHT_ROWS * TILE_ROW_BYTES;
    static constexpr size_t SHARED_BYTES = STAGES * STAGE_BYTES + TILE_ALIGNMENT;
};

// A thread copies the same piece of several rows. FP8 and INT4 land at the start of their piece,
// where the same thread later expands them.
template <typename Tiles, typename W> struct TileLoader {
    static constexpr bool QUANTISED = W::BLOCK > 0;
    static constexpr int PASS_ROWS = Tiles::THREADS / PIECES,
                         PASS_BYTES = PASS_ROWS * TILE_ROW_BYTES;
    static constexpr int INPUT_PASSES = Tiles::INPUT_ROWS / PASS_ROWS;
    static constexpr int WEIGHT_PASSES = (Tiles::WEIGHT_ROWS + PASS_ROWS - 1) / PASS_ROWS;

    const Weight &weight;
    const int first_row = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
    const bf16 *inputs[INPUT_PASSES]; // null past the group's end: those sums are never stored
    int weight_rows[WEIGHT_PASSES];
    typename W::Scale scales[WEIGHT_PASSES]; // for the next stage to finish

    __device__ TileLoader(const Product &product, const TileWork &work, int block_outputs)
        : weight(product.weight) {
#pragma unroll
        for (int pass = 0; pass < INPUT_PASSES; pass++) {
            int row = first_row + pass * PASS_ROWS;
            inputs[pass] = row < work.rows ? input_row<bf16>(product, work, row) : nullptr;
        }
#pragma unroll
        for (int pass = 0; pass < WEIGHT_PASSES; pass++) {
            int place = output_of_tile_row(first_row + pass * PASS_ROWS);
            bool up = place >= block_outputs;
            int output = work.first_output + (up ? place - block_outputs : place);
            weight_rows[pass] = (int)weight_row(product, work, output, up);
        }
    }

    __device__ bool has_weight_row(int pass) const {
        return (pass + 1) * PASS_ROWS <= Tiles::WEIGHT_ROWS ||
               first_row + pass * PASS_ROWS < Tiles::WEIGHT_ROWS;
    }

    // No cache policy here: it gains nothing, and CUDA 13.0 assembles it into an illegal
    // instruction.
    static __device__ void copy_weights(uint32_t to, const char *from, bool valid) {
        if constexpr (QUANTISED) {
            constexpr int bytes = bytes_of<W>(PIECE_COLUMNS);
            asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], %3, %2;" ::"r"(to),
                         "l"(from), "r"(valid ? bytes : 0), "n"(bytes)
                         : "memory");
        } else {
            asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to),
                         "l"(from), "r"(valid ? 16 : 0)
                         : "memory");
        }
    }

    // Past the last column, a piece is filled with zeros.
    __device__ int column_of(int step, bool &valid) const {
        int column = step * STAGE_COLUMNS + piece * PIECE_COLUMNS;
        valid = column < weight.columns;
        return valid ? column : 0;
    }

    __device__ void start_weights(char *stage, int step) const {
        bool valid;
        const char *from = (const char *)weight.data + bytes_of<W>(column_of(step, valid));
        uint32_t to = shared_address(stage) + Tiles::WEIGHTS_OFFSET + tile_offset(first_row, piece);
#pragma unroll
        for (int pass = 0; pass < WEIGHT_PASSES; pass++) {
            if (!has_weight_row(pass)) continue;
            copy_weights(to + pass * PASS_BYTES,
                         from + weight_rows[pass] * bytes_of<W>(weight.columns), valid);
        }
    }

    // Rows past the group's end are multiplied too, and zeros take the least power.
    __device__ void clear_unused_inputs(char *stage) const {
#pragma unroll
        for (int pass = 0; pass < INPUT_PASSES; pass++) {
            if (!inputs[pass])
                *(uint4 *)(stage + tile_offset(first_row, piece) + pass * PASS_BYTES) = {};
        }
    }

    __device__ void start_inputs(char *stage, int step) const {
        bool valid;
        int column = column_of(step, valid);
        uint32_t to = shared_address(stage) + tile_offset(first_row, piece);
#pragma unroll
        for (int pass = 0; pass < INPUT_PASSES; pass++) {
            if (inputs[pass]) copy_async(to + pass * PASS_BYTES, inputs[pass] + column, valid);
        }
    }

    __device__ void load_scales(int step) {
        if constexpr (QUANTISED) {
            if (W::BLOCK > STAGE_COLUMNS && step * STAGE_COLUMNS % W::BLOCK != 0) return;
            int column = min(step * STAGE_COLUMNS + piece * PIECE_COLUMNS, weight.columns - 1);
#pragma unroll
            for (int pass = 0; pass < WEIGHT_PASSES; pass++) {
                scales[pass] = scales_of_row<W>(weight, weight_rows[pass])[column / W::BLOCK];
            }
        }
    }

    __device__ void finish(char *stage) const {
        wait_for_copies<Tiles::STAGES - 2>();
        char *mine = stage + Tiles::WEIGHTS_OFFSET + tile_offset(first_row, piece);
#pragma unroll
        for (int pass = 0; QUANTISED && pass < WEIGHT_PASSES; pass++) {
            uint4 *at = (uint4 *)(mine + pass * PASS_BYTES);
            if (has_weight_row(pass)) *at = W::expand(&at->x, scales[pass]);
        }
    }
};
