// The softmax state of a query row, and how its accumulators reach the output or a partial result.
#pragma once

#include "kernels/cuda/decode/splits.cuh"
#include "kernels/cuda/mma.cuh"

#include <cuda_fp16.h>

constexpr float NO_SCORE = -1e30f; // finite, so that a row that sees nothing yields no NaN

__device__ __forceinline__ float fast_reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// A row's weights are exp2(score - reference), with scores in base 2.
struct RowTotal {
    float reference, sum;

    // Returns the factor for all that was summed before. The reference follows the largest score
    // only once it lags far behind, so the factor is nearly always 1; else it is a power of two.
    __device__ __forceinline__ float admit(float largest_score) {
        constexpr float allowed_lag = 8;
        float next = largest_score > reference + allowed_lag ? rintf(largest_score) : reference;
        float factor = fast_exp2(reference - next);
        reference = next;
        sum *= factor;
        return factor;
    }
    __device__ __forceinline__ float log_weight() const {
        return reference + __log2f(sum);
    }
};

// Multiplies the upper and lower rows of a warp's accumulators by their factors from `admit`.
template <int BLOCKS>
__device__ __forceinline__ void scale_rows(float (&sums)[BLOCKS][4], float upper, float lower) {
    if (__all_sync(ALL_LANES, upper == 1 && lower == 1)) return;
#pragma unroll
    for (int i = 0; i < BLOCKS; i++) {
        sums[i][0] *= upper;
        sums[i][1] *= upper;
        sums[i][2] *= lower;
        sums[i][3] *= lower;
    }
}

__device__ __forceinline__ uint32_t pack_fp16(float low, float high) {
    __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<uint32_t &>(pair);
}

// The inverse of load_matrices.
__device__ __forceinline__ void store_matrices(uint32_t row_address, uint4 words) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
        : "memory");
#else
    uint32_t of_matrix[] = {words.x, words.y, words.z, words.w}, lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        uint32_t to = __shfl_sync(ALL_LANES, row_address, 8 * i + lane / QUAD) + lane % QUAD * 4;
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(of_matrix[i]) : "memory");
    }
#endif
}

// A partial result is fp16: half the traffic of fp32, with an error far below the output's
// rounding. Scaling by a bound of the segment's magnitudes keeps any values within its range.
constexpr float SCALED_MAGNITUDE = 32768, LEAST_MAGNITUDE = 1e-30f;

// Results pass through shared memory, to leave it as whole lines. Rows are padded for the banks.
constexpr int STAGING_PITCH = ROW_VECTORS + 1; // in vectors

// A warp's accumulators: 16 rows of a piece by one segment of the latent.
template <int BLOCKS> struct WarpResult {
    const float (&sums)[BLOCKS][4];
    int first_row, segment;

    template <typename Pack>
    __device__ __forceinline__ void stage(uint4 *staging, const float (&factors)[2],
                                          Pack pack) const {
        int lane = threadIdx.x % WARP;
        uint32_t to = shared_address(staging + lane % 16 * STAGING_PITCH + lane / 16);
#pragma unroll
        for (int i = 0; i < BLOCKS; i += 2) {
            auto word = [&](int block, int half) {
                const float *pair = sums[block] + 2 * half;
                return pack(pair[0] * factors[half], pair[1] * factors[half]);
            };
            store_matrices(to + i * VECTOR_BYTES,
                           {word(i, 0), word(i, 1), word(i + 1, 0), word(i + 1, 1)});
        }
    }

    __device__ __forceinline__ float partial_factor(int half) const {
        float even = LEAST_MAGNITUDE, odd = 0;
#pragma unroll
        for (int i = 0; i < BLOCKS; i++) {
            even += fabsf(sums[i][2 * half]);
            odd += fabsf(sums[i][2 * half + 1]);
        }
        return SCALED_MAGNITUDE * fast_reciprocal(group_reduce<QUAD>(even + odd, Add{}));
    }

    // `totals` are those of the lane's upper and lower row; `staging` is for the whole piece.
    __device__ __forceinline__ void store(const DecodeCall &call, const BlockWork &piece,
                                          const RowTotal (&totals)[2], uint4 *staging) const {
        int lane = threadIdx.x % WARP, rows = piece.rows - first_row;
        if (rows <= 0) return;
        staging += first_row * STAGING_PITCH + segment * BLOCKS;
        bool split = piece.partial_row != NOT_SPLIT;
        int row = (split ? piece.partial_row : piece.first_row) + first_row;
        float factors[2] = {fast_reciprocal(totals[0].sum), fast_reciprocal(totals[1].sum)};
        // The first two lanes of a quad speak for its upper and lower row.
        int own = lane / QUAD + lane % 2 * 8;
        bool speaks = lane % QUAD < 2 && own < rows;
        RowTotal total = lane % 2 ? totals[1] : totals[0];
        if (split) {
            factors[0] = partial_factor(0);
            factors[1] = partial_factor(1);
            float scale = fast_reciprocal(total.sum * (lane % 2 ? factors[1] : factors[0]));
            PartialScale *to = call.plan.scales + (row + own) * (ROW_VECTORS / BLOCKS) + segment;
            if (speaks) *to = {total.log_weight(), total.sum == 0 ? 0 : scale};
            stage(staging, factors, pack_fp16);
        } else {
            if (speaks && call.lse && segment == 0) call.lse[row + own] = total.log_weight() * LN_2;
            stage(staging, factors, pack_bf16);
        }
        __syncwarp();
        uint4 *to = split ? call.plan.partials : (uint4 *)call.output;
        copy_out(staging, to + (int64_t)row * ROW_VECTORS + segment * BLOCKS, rows);
    }

    __device__ __forceinline__ void copy_out(const uint4 *staging, uint4 *to, int rows) const {
        constexpr int rows_at_once = WARP / BLOCKS, steps = 16 / rows_at_once;
        int own = threadIdx.x % WARP / BLOCKS, column = threadIdx.x % BLOCKS;
        uint4 vectors[steps];
#pragma unroll
        for (int i = 0; i < steps; i++) {
            vectors[i] = staging[(own + i * rows_at_once) * STAGING_PITCH + column];
        }
#pragma unroll
        for (int i = 0; i < steps; i++) {
            int row = own + i * rows_at_once;
            if (row < rows) __stcg(to + row * ROW_VECTORS + column, vectors[i]);
        }
    }
};
