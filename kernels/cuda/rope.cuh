// MLA's rotations and cache write, by blocks that may share a launch with other work.
#pragma once

#include "kernels/cuda/fp8_codes.cuh"

constexpr int ROPE_THREADS = 256, ROPE_THREAD_PAIRS = 3;

struct RopeCall : RopeAndCacheArgs {
    CodeMaker code;
};

// A row's first block takes its latent. The others take pairs: the key's, then each head's.
inline int rope_blocks_per_row(const RopeAndCacheArgs &args) {
    int heads = args.query.data ? args.shape.heads : 0;
    return 1 + divide_up((1 + heads) * (args.shape.rope / 2), ROPE_THREADS * ROPE_THREAD_PAIRS);
}

// Any value of an entry but those in tiles, which need their scale first.
template <typename T>
__device__ void cache_value(const RopeCall &args, uint8_t *cached, int index, T value) {
    EntryFormat format = args.cache_format;
    int width = args.shape.latent + args.shape.rope;
    if (!cached) return;
    if (format.encoding == CACHE_PLAIN) {
        ((T *)cached)[index] = value;
    } else if (format.encoding == CACHE_FP8) {
        cached[index] = args.code(to_float(value), format.scale);
    } else if (index >= args.shape.latent) {
        auto *tail = (uint16_t *)(cached + entry_tail_offset(format, width));
        tail[index - args.shape.latent] = float_to_bf16(to_float(value));
    }
}

// A warp for each tile.
template <typename T>
__device__ void cache_tiles(const RopeCall &args, uint8_t *cached, const T *latent) {
    int codes = args.shape.latent, lane = threadIdx.x % WARP;
    auto *scales =
        (float *)(cached + entry_scales_offset(args.cache_format, codes + args.shape.rope));
    for (int tile = threadIdx.x / WARP; tile * FP8_BLOCK < codes; tile += ROPE_THREADS / WARP) {
        int first = tile * FP8_BLOCK + lane, end = min((tile + 1) * FP8_BLOCK, codes);
        float peak = 0;
        for (int i = first; i < end; i += WARP) peak = fmaxf(peak, fabsf(to_float(latent[i])));
        float scale = entry_tile_scale(warp_max(peak));
        if (lane == 0) scales[tile] = scale;
        for (int i = first; i < end; i += WARP) cached[i] = args.code(to_float(latent[i]), scale);
    }
}

template <typename T>
__device__ void normalise_latent(const RopeCall &args, T *latent, uint8_t *cached) {
    int width = args.shape.latent;
    constexpr int held = 2; // in registers; at any usual width a thread has no other values
    float values[held], gains[held], squares = 0;
#pragma unroll
    for (int k = 0, i = threadIdx.x; k < held; k++, i += ROPE_THREADS) {
        values[k] = to_float(latent[min(i, width - 1)]),
        gains[k] = args.latent_gain[min(i, width - 1)];
        squares += i < width ? values[k] * values[k] : 0;
    }
    int rest = threadIdx.x + held * ROPE_THREADS;
#pragma unroll 1
    for (int i = rest; i < width; i += ROPE_THREADS)
        squares += to_float(latent[i]) * to_float(latent[i]);
    float scale = rsqrtf(block_sum(squares) / width + args.epsilon);
    auto write = [&](int i, float value, float gain) {
        cache_value(args, cached, i, latent[i] = from_float<T>(value * scale * gain));
    };
#pragma unroll
    for (int k = 0, i = threadIdx.x; k < held && i < width; k++, i += ROPE_THREADS)
        write(i, values[k], gains[k]);
#pragma unroll 1
    for (int i = rest; i < width; i += ROPE_THREADS)
        write(i, to_float(latent[i]), args.latent_gain[i]);
    if (!cached || args.cache_format.encoding != CACHE_FP8_TILES) return;
    __syncthreads();
    cache_tiles(args, cached, latent);
}

// The rotated queries may replace the others, so all of a thread's loads come before its stores.
template <typename T>
__device__ __forceinline__ void rotate_pairs(const RopeCall &args, int row, int position,
                                             int first_pair, uint8_t *cached) {
    int pairs = args.shape.rope / 2, heads = args.query.data ? args.shape.heads : 0;
    int apart = args.interleaved ? 1 : pairs, head[ROPE_THREAD_PAIRS], column[ROPE_THREAD_PAIRS];
    const float *rotations = args.rotations + (int64_t)position * args.shape.rope;
    T *key = row_of<T>(args.entry, row) + args.shape.latent;
    T x[ROPE_THREAD_PAIRS], y[ROPE_THREAD_PAIRS];
    float cosine[ROPE_THREAD_PAIRS], sine[ROPE_THREAD_PAIRS];
#pragma unroll
    for (int i = 0; i < ROPE_THREAD_PAIRS; i++) {
        unsigned index = first_pair + i * ROPE_THREADS + threadIdx.x, pair = index % pairs;
        head[i] = (int)(index / pairs) - 1, column[i] = args.interleaved ? 2 * pair : pair;
        bool is_query = head[i] >= 0 && head[i] < heads;
        const T *from = (is_query ? head_of<T>(args.query, row, head[i]) : key) + column[i];
        x[i] = from[0], y[i] = from[apart];
        cosine[i] = rotations[2 * pair], sine[i] = rotations[2 * pair + 1];
    }
#pragma unroll
    for (int i = 0; i < ROPE_THREAD_PAIRS && head[i] < heads; i++) {
        T *to = (head[i] < 0 ? key : head_of<T>(args.rotated_query, row, head[i])) + column[i];
        T first = to[0] = from_float<T>(to_float(x[i]) * cosine[i] - to_float(y[i]) * sine[i]);
        T second = to[apart] = from_float<T>(to_float(y[i]) * cosine[i] + to_float(x[i]) * sine[i]);
        if (head[i] >= 0) continue;
        cache_value(args, cached, args.shape.latent + column[i], first);
        cache_value(args, cached, args.shape.latent + column[i] + apart, second);
    }
}

// `block` counts through the rows first.
template <typename T> __device__ __forceinline__ void rope_block(const RopeCall &args, int block) {
    const MlaShape &shape = args.shape;
    int row = block % args.rows.count, part = block / args.rows.count;
    if (threadIdx.x * 8 < shape.latent) prefetch_to_l2(args.latent_gain + threadIdx.x * 8);
    take_turn();
    int live = *args.rows.live, position = args.rows.position[row];
    int64_t slot = args.cache_entries ? args.rows.slot[row] : NO_SLOT;
    if (row >= live && slot == NO_SLOT) return;
    int bytes = entry_bytes(args.cache_format, shape.latent + shape.rope,
                            sizeof(T) == 4 ? DTYPE_FP32 : DTYPE_BF16);
    uint8_t *cached = slot == NO_SLOT ? nullptr : (uint8_t *)args.cache_entries + slot * bytes;
    if (part == 0) return normalise_latent(args, row_of<T>(args.entry, row), cached);
    rotate_pairs<T>(args, row, position, (part - 1) * ROPE_THREADS * ROPE_THREAD_PAIRS, cached);
}
