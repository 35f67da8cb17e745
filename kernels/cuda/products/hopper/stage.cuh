// Multiplies one stage, in each of the formats. A lane's sums belong to two weight rows, 8 apart.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"
#include "kernels/cuda/products/hopper/wgmma.cuh"

constexpr int PRODUCT_BYTES = 32, CHUNK_PRODUCTS = STEP_BYTES / PRODUCT_BYTES; // of an input row

template <typename Layout> struct StageView {
    uint32_t address;
    int warpgroup, rows;

    __device__ __forceinline__ int first_row(int panel) const {
        return (warpgroup * Layout::PANELS + panel) * PANEL;
    }
    __device__ __forceinline__ int lane_row(int panel, int half) const {
        return first_row(panel) + threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4 +
               8 * half;
    }
    __device__ __forceinline__ Operand weights(int panel) const {
        return Operand::chunks(address, {}) + first_row(panel) * STEP_BYTES;
    }
    __device__ __forceinline__ Operand inputs(int chunk) const {
        return Operand::chunks(address, {}) + (Layout::INPUTS + chunk * Layout::INPUT_CHUNK_BYTES);
    }
    __device__ __forceinline__ uint4 weight_vector(int panel, int half, int vector) const {
        return read_shared<uint4>(address + ChunkLayout{}.offset(lane_row(0, 0), vector) +
                                  (panel * PANEL + 8 * half) * STEP_BYTES);
    }
    // Of the lane's input row in a slice, counting through the chunks.
    __device__ __forceinline__ uint4 input_vector(int slice, unsigned vector) const {
        return read_shared<uint4>(address + Layout::INPUTS +
                                  vector / 8 * Layout::INPUT_CHUNK_BYTES + slice * BAND_BYTES +
                                  ChunkLayout{}.offset(threadIdx.x % WARP / 4, vector % 8));
    }
    template <typename T>
    __device__ __forceinline__ T scale(int panel, int half, int index = 0) const {
        return read_shared<T>(address + Layout::WEIGHT_SCALES +
                              (unsigned)lane_row(panel, half) / Layout::SCALE_ROWS *
                                  Layout::ROW_SCALE_BYTES +
                              index * sizeof(T));
    }
};

template <int PANELS, int SLICES>
__device__ __forceinline__ void wait_for_panels(float (&sums)[PANELS][SLICES][4]) {
    wait_for_products(sums[0]);
#pragma unroll
    for (int panel = 1; panel < PANELS; panel++) pin(sums[panel]);
}

template <typename Layout, int SLICES>
__device__ __forceinline__ void add_bf16_stage(float (&sums)[Layout::PANELS][SLICES][4],
                                               StageView<Layout> stage) {
    begin_products();
#pragma unroll
    for (int byte = 0; byte < STEP_BYTES; byte += PRODUCT_BYTES) {
#pragma unroll
        for (int panel = 0; panel < Layout::PANELS; panel++) {
            multiply_bf16(sums[panel], stage.weights(panel) + byte, stage.inputs(0) + byte, true);
        }
    }
    commit_products();
    wait_for_panels(sums);
}

// The tensor cores add FP8 products with few bits, and a block has its own scales, so each block's
// sum is added in fp32.
template <typename Layout, int SLICES>
__device__ __forceinline__ void add_fp8_stage(float (&sums)[Layout::PANELS][SLICES][4],
                                              StageView<Layout> stage, float (&block)[SLICES][4]) {
    // Rows' scales are read ahead, as far as the registers allow.
    constexpr int pairs = SLICES / 2, ahead = SLICES == 16 || Layout::ROWS == 64 ? 2 : pairs;
    float4 inputs[pairs];
    auto read_scales = [&](int pair) {
        inputs[pair] = read_shared<float4>(stage.address + Layout::INPUT_SCALES +
                                           (4 * pair + threadIdx.x % 4) * sizeof(float4));
    };
#pragma unroll
    for (int panel = 0; panel < Layout::PANELS; panel++) {
        pin(block);
        begin_products();
#pragma unroll
        for (int byte = 0; byte < STEP_BYTES; byte += PRODUCT_BYTES) {
            multiply_fp8(block, stage.weights(panel) + byte, stage.inputs(0) + byte, byte > 0);
        }
        commit_products();
        float upper = stage.template scale<float>(panel, 0),
              lower = stage.template scale<float>(panel, 1);
#pragma unroll
        for (int pair = 0; pair < ahead && (panel == 0 || ahead < pairs); pair++) read_scales(pair);
        wait_for_products(block);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            int pair = slice / 2;
            if (slice % 2 == 0 && pair + ahead < pairs) read_scales(pair + ahead);
            float even = slice % 2 ? inputs[pair].z : inputs[pair].x,
                  odd = slice % 2 ? inputs[pair].w : inputs[pair].y;
            sums[panel][slice][0] += upper * even * block[slice][0];
            sums[panel][slice][1] += upper * odd * block[slice][1];
            sums[panel][slice][2] += lower * even * block[slice][2];
            sums[panel][slice][3] += lower * odd * block[slice][3];
        }
        pin(sums[panel]);
    }
}

// One row's share of a chunk's products, as the two pairs of each. The inputs fix the order of the
// columns, so a lane picks its pairs from all over the row.
template <typename Layout>
__device__ __forceinline__ void expand_chunk(uint2 (&pairs)[CHUNK_PRODUCTS],
                                             StageView<Layout> stage, int panel, int half,
                                             int chunk, Fp8Weights) {
    int pair = threadIdx.x % 4;
    Fp8Weights::Factors factors(stage.template scale<float>(panel, half));
#pragma unroll
    for (int i = 0; i < CHUNK_PRODUCTS; i++) {
        uint4 codes = stage.weight_vector(panel, half, chunk * CHUNK_PRODUCTS + i);
        pairs[i] = {factors.times(Fp8Weights::shrunk_pair(codes.x, codes.y, pair)),
                    factors.times(Fp8Weights::shrunk_pair(codes.z, codes.w, pair))};
    }
}

template <typename Layout>
__device__ __forceinline__ void expand_chunk(uint2 (&pairs)[CHUNK_PRODUCTS],
                                             StageView<Layout> stage, int panel, int half,
                                             int chunk, Int4Weights) {
    int pair = threadIdx.x % 4;
    bf16x2 scales = as_pair(stage.template scale<uint32_t>(panel, half, chunk));
#pragma unroll
    for (int i = 0; i < CHUNK_PRODUCTS; i += 2) {
        uint4 codes = stage.weight_vector(panel, half, (chunk * CHUNK_PRODUCTS + i) / 2);
        Int4Weights::Factors factors(i ? scales.y : scales.x);
        pairs[i] = {factors.shrunk_pair(codes.x, pair), factors.shrunk_pair(codes.y, pair)};
        pairs[i + 1] = {factors.shrunk_pair(codes.z, pair), factors.shrunk_pair(codes.w, pair)};
    }
}

// A chunk is expanded while the one before it is multiplied.
template <typename Layout, int SLICES>
__device__ __forceinline__ void add_expanded_stage(float (&sums)[Layout::PANELS][SLICES][4],
                                                   StageView<Layout> stage) {
#pragma unroll
    for (int done = 0; done < Layout::PANELS * Layout::INPUT_CHUNKS; done++) {
        int panel = done / Layout::INPUT_CHUNKS, chunk = done % Layout::INPUT_CHUNKS;
        uint2 upper[CHUNK_PRODUCTS], lower[CHUNK_PRODUCTS];
        expand_chunk(upper, stage, panel, 0, chunk, typename Layout::Format{});
        expand_chunk(lower, stage, panel, 1, chunk, typename Layout::Format{});
#pragma unroll
        for (int i = 0; i < CHUNK_PRODUCTS; i++) { // all are written before the fence
            asm volatile(""
                         : "+r"(upper[i].x), "+r"(lower[i].x), "+r"(upper[i].y), "+r"(lower[i].y));
        }
        begin_products();
#pragma unroll
        for (int i = 0; i < CHUNK_PRODUCTS; i++) {
            multiply_held(sums[panel], {upper[i].x, lower[i].x, upper[i].y, lower[i].y},
                          stage.inputs(chunk) + i * PRODUCT_BYTES, true);
        }
        commit_products();
        wait_for_earlier_products();
    }
    wait_for_panels(sums);
}

// With few rows, expansion sets the pace, and a warp's own instructions do better: the inputs pass
// through registers too, so a lane takes whole vectors of both, and empty slices are skipped.
constexpr int MOST_ROWS_FOR_WARPS = 16;

// A lane's two vectors of a weight row. No two lanes that load together meet in a bank.
__device__ __forceinline__ int lane_vector(int which) {
    int lane = threadIdx.x % 4;
    return 2 * lane + (which ^ lane / 2);
}

// Weights come as the pairs of 8 adjacent columns. Two sums halve the chain of instructions.
__device__ __forceinline__ void add_eight_columns(float (&sums)[2][4], const uint32_t *upper,
                                                  const uint32_t *lower, uint4 inputs) {
    mma_bf16(sums[0], {upper[0], lower[0], upper[1], lower[1]}, inputs.x, inputs.y);
    mma_bf16(sums[1], {upper[2], lower[2], upper[3], lower[3]}, inputs.z, inputs.w);
}

// The sums are scaled, which takes fewer instructions than scaling the weights.
template <typename Layout, int SLICES>
__device__ __forceinline__ void add_stage_by_warps(float (&sums)[SLICES][4],
                                                   StageView<Layout> stage, Fp8Weights) {
    uint32_t pairs[2][16];
    float scales[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        scales[half] = stage.template scale<float>(0, half) * Fp8Weights::SHRUNK;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            uint4 codes = stage.weight_vector(0, half, lane_vector(i / 8));
            pairs[half][i] = i % 8 < 4 ? Fp8Weights::shrunk_pair(codes.x, codes.y, i % 4)
                                       : Fp8Weights::shrunk_pair(codes.z, codes.w, i % 4);
        }
    }
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
        if (slice > 0 && 8 * slice >= stage.rows) break;
        float block[2][4] = {};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            add_eight_columns(block, pairs[0] + 4 * i, pairs[1] + 4 * i,
                              stage.input_vector(slice, 2 * lane_vector(i / 2) + i % 2));
        }
#pragma unroll
        for (int i = 0; i < 4; i++) sums[slice][i] += scales[i / 2] * (block[0][i] + block[1][i]);
    }
}

// A vector is one block.
template <typename Layout, int SLICES>
__device__ __forceinline__ void add_stage_by_warps(float (&sums)[SLICES][4],
                                                   StageView<Layout> stage, Int4Weights) {
#pragma unroll
    for (int which = 0; which < 2; which++) {
        int vector = lane_vector(which);
        uint32_t pairs[2][16];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            Int4Weights::Factors factors(stage.template scale<bf16>(0, half, vector));
            uint4 codes = stage.weight_vector(0, half, vector);
            const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
            for (int i = 0; i < 16; i++) pairs[half][i] = factors.shrunk_pair(words[i / 4], i % 4);
        }
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice > 0 && 8 * slice >= stage.rows) break;
            bool used = 8 * slice + (int)threadIdx.x % WARP / 4 <
                        stage.rows; // these loads do meet in banks
            float block[2][4] = {};
#pragma unroll
            for (int i = 0; i < 4; i++) {
                add_eight_columns(block, pairs[0] + 4 * i, pairs[1] + 4 * i,
                                  used ? stage.input_vector(slice, 4 * vector + i) : uint4{});
            }
#pragma unroll
            for (int i = 0; i < 4; i++) sums[slice][i] += block[0][i] + block[1][i];
        }
    }
}

// What the finished sums must be multiplied by.
template <typename Layout>
constexpr float SUM_FACTOR =
    std::is_same_v<typename Layout::Format, Int4Weights> ? Int4Weights::SHRUNK : 1;

// `block` is room for the sums of one block of columns.
template <typename Layout, int SLICES>
__device__ __forceinline__ void add_stage(float (&sums)[Layout::PANELS][SLICES][4],
                                          StageView<Layout> stage, float (&block)[SLICES][4]) {
    using Format = typename Layout::Format;
    if constexpr (std::is_same_v<Format, Bf16Weights>) {
        add_bf16_stage(sums, stage);
    } else if constexpr (Layout::FP8_INPUTS) {
        add_fp8_stage(sums, stage, block);
    } else if constexpr (Layout::ROWS <= MOST_ROWS_FOR_WARPS) {
        add_stage_by_warps(sums[0], stage, Format{});
    } else {
        add_expanded_stage(sums, stage);
    }
}
