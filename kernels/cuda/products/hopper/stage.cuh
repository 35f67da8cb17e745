// Multiplies one stage, in each of the formats. A lane's sums belong to two weight rows, 8 apart.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"
#include "kernels/cuda/products/hopper/wgmma.cuh"

#include <type_traits>

constexpr int PRODUCT_BYTES = 32, CHUNK_PRODUCTS = STEP_BYTES / PRODUCT_BYTES; // of an input row

template <typename T> __device__ __forceinline__ T read_shared(uint32_t address) {
    return *(const T *)__cvta_shared_to_generic(address);
}

template <typename Layout> struct StageView {
    uint32_t address;
    int warpgroup;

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
    template <typename T>
    __device__ __forceinline__ T scale(int panel, int half, int index = 0) const {
        return read_shared<T>(address + Layout::WEIGHT_SCALES +
                              lane_row(panel, half) * Layout::ROW_SCALE_BYTES + index * sizeof(T));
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
        wait_for_products(block);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            int row = 8 * slice + threadIdx.x % 4 * 2;
            float2 input =
                read_shared<float2>(stage.address + Layout::INPUT_SCALES + row * sizeof(float));
            sums[panel][slice][0] += upper * input.x * block[slice][0];
            sums[panel][slice][1] += upper * input.y * block[slice][1];
            sums[panel][slice][2] += lower * input.x * block[slice][2];
            sums[panel][slice][3] += lower * input.y * block[slice][3];
        }
        pin(sums[panel]);
    }
}

// The registers of a chunk's products: one row's share, as the two pairs of each product. Every
// lane of a quad reads the same vector, and takes its own pairs from it.
template <bool SCALED, typename Layout>
__device__ __forceinline__ void expand_chunk(uint2 (&pairs)[CHUNK_PRODUCTS],
                                             StageView<Layout> stage, int panel, int half,
                                             int chunk, Fp8Weights) {
    int pair = threadIdx.x % 4;
    Fp8Weights::Factors factors(SCALED ? stage.template scale<float>(panel, half) : 0);
#pragma unroll
    for (int i = 0; i < CHUNK_PRODUCTS; i++) {
        uint4 codes = stage.weight_vector(panel, half, chunk * CHUNK_PRODUCTS + i);
        pairs[i] = {Fp8Weights::shrunk_pair(codes.x, codes.y, pair),
                    Fp8Weights::shrunk_pair(codes.z, codes.w, pair)};
        if (SCALED) pairs[i] = {factors.times(pairs[i].x), factors.times(pairs[i].y)};
    }
}

template <bool SCALED, typename Layout>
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

// A chunk is expanded while the one before it is multiplied. Without SCALED it starts a new sum.
template <bool SCALED, typename Layout, int SLICES>
__device__ __forceinline__ void multiply_expanded(float (&sums)[SLICES][4], StageView<Layout> stage,
                                                  int panel) {
#pragma unroll
    for (int chunk = 0; chunk < Layout::INPUT_CHUNKS; chunk++) {
        uint2 upper[CHUNK_PRODUCTS], lower[CHUNK_PRODUCTS];
        expand_chunk<SCALED>(upper, stage, panel, 0, chunk, typename Layout::Format{});
        expand_chunk<SCALED>(lower, stage, panel, 1, chunk, typename Layout::Format{});
#pragma unroll
        for (int i = 0; i < CHUNK_PRODUCTS; i++) { // all are written before the fence
            asm volatile(""
                         : "+r"(upper[i].x), "+r"(lower[i].x), "+r"(upper[i].y), "+r"(lower[i].y));
        }
        begin_products();
#pragma unroll
        for (int i = 0; i < CHUNK_PRODUCTS; i++) {
            multiply_held(sums, {upper[i].x, lower[i].x, upper[i].y, lower[i].y},
                          stage.inputs(chunk) + i * PRODUCT_BYTES, SCALED || chunk + i > 0);
        }
        commit_products();
        wait_for_earlier_products();
    }
}

// With few rows, scaling an FP8 block's sums takes fewer instructions than scaling its weights.
constexpr int MOST_ROWS_TO_SCALE_SUMS = 32;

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
    } else if constexpr (std::is_same_v<Format, Fp8Weights> &&
                         Layout::ROWS <= MOST_ROWS_TO_SCALE_SUMS) {
        pin(block);
        multiply_expanded<false>(block, stage, 0);
        float upper = stage.template scale<float>(0, 0) * Format::SHRUNK;
        float lower = stage.template scale<float>(0, 1) * Format::SHRUNK;
        wait_for_products(block);
#pragma unroll
        for (int i = 0; i < SLICES * 4; i++) {
            sums[0][i / 4][i % 4] += (i % 4 < 2 ? upper : lower) * block[i / 4][i % 4];
        }
    } else {
#pragma unroll
        for (int panel = 0; panel < Layout::PANELS; panel++)
            multiply_expanded<true>(sums[panel], stage, panel);
        wait_for_panels(sums);
    }
}
