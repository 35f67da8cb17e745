// The online softmax of a warp's 16 queries.
#pragma once

#include "kernels/cuda/attention/products.cuh"

// A thread has two queries, its "halves", and of each two columns in every eight.
template <typename Shape> struct WarpSoftmax : Fragments<Shape> {
    float peak[2], mass[2], correction[2]; // `mass` is this thread's share
    KeyRange seen[2];

    static __device__ __forceinline__ int query_in_warp(int half) {
        return threadIdx.x % WARP / 4 + 8 * half;
    }
    static __device__ __forceinline__ int column_of(int fragment) {
        return fragment * MMA_COLUMNS + 2 * (threadIdx.x % 4);
    }

    // Turns the scores into weights, in place. `scale` is positive.
    template <bool MASKS> __device__ __forceinline__ void weigh(int first_key, float scale) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float best = -INFINITY, sum = 0;
            // One unsigned comparison tests both ends.
            unsigned place = first_key + column_of(0) - seen[half].first;
            unsigned count = max(seen[half].end - seen[half].first, 0);
#pragma unroll
            for (int i = 0; i < Shape::KEYS / 4; i++) {
                float &score = this->scores[i / 2][2 * half + i % 2];
                if (MASKS && place + i / 2 * MMA_COLUMNS + i % 2 >= count) score = -INFINITY;
                best = fmaxf(best, score);
            }
            best = fmaxf(peak[half], group_reduce<4>(best, Max{}) * scale);
            correction[half] = fast_exp2(peak[half] - best);
            peak[half] = best;
#pragma unroll
            for (int i = 0; i < Shape::KEYS / 4; i++) {
                float &score = this->scores[i / 2][2 * half + i % 2];
                score = fast_exp2(fmaf(score, scale, -best));
                sum += score;
            }
            mass[half] = fmaf(mass[half], correction[half], sum);
        }
    }

    // Packs the weights for their product, and rescales the sums to the new peak.
    __device__ __forceinline__ void adopt_weights() {
#pragma unroll
        for (int i = 0; i < Shape::KEYS / 4; i++) {
            const float *pair = this->scores[i / 2] + 2 * (i % 2);
            this->weights[i / 4][i % 4] = pack_bf16(pair[0], pair[1]);
        }
        if (__all_sync(ALL_LANES, correction[0] == 1 && correction[1] == 1)) return;
#pragma unroll
        for (int i = 0; i < Shape::VALUE_WIDTH / 2; i++) {
            this->sums[i / 4][i % 4] *= correction[i % 4 / 2];
        }
    }
};
