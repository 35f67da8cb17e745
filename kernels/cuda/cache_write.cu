// The operations that write the cache.
#include "kernels/cuda/fp8_codes.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

constexpr int ROPE_THREADS = 512, CACHE_HEADS_THREADS = 256;

struct RopeCall : RopeAndCacheArgs {
    CodeMaker code;
};

// `from` and `to` may be the same. `keep` takes each new value with its index.
template <typename T, typename Keep>
__device__ void rotate_pair(const RopeCall &args, const float *rotations, int pair, const T *from,
                            T *to, Keep keep) {
    int first = args.interleaved ? 2 * pair : pair;
    int second = first + (args.interleaved ? 1 : args.shape.rope / 2);
    float cosine = rotations[2 * pair], sine = rotations[2 * pair + 1];
    float x = to_float(from[first]), y = to_float(from[second]);
    T new_x = from_float<T>(x * cosine - y * sine), new_y = from_float<T>(y * cosine + x * sine);
    to[first] = new_x;
    to[second] = new_y;
    keep(first, new_x);
    keep(second, new_y);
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
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += ROPE_THREADS) {
        squares += to_float(latent[i]) * to_float(latent[i]);
    }
    float scale = rsqrtf(block_sum(squares) / width + args.epsilon);
    for (int i = threadIdx.x; i < width; i += ROPE_THREADS) {
        T value = from_float<T>(to_float(latent[i]) * scale * args.latent_gain[i]);
        latent[i] = value;
        cache_value(args, cached, i, value);
    }
    if (!cached || args.cache_format.encoding != CACHE_FP8_TILES) return;
    __syncthreads();
    cache_tiles(args, cached, latent);
}

// A row's first block takes its latent. The others take one pair per thread: the key's, then each
// head's.
template <typename T> __global__ void rope_and_cache_kernel(RopeCall args) {
    const MlaShape &shape = args.shape;
    if (threadIdx.x < shape.latent) prefetch_to_l2(args.latent_gain + threadIdx.x);
    take_turn();
    int row = blockIdx.x, live = *args.rows.live, position = args.rows.position[row];
    int64_t slot = args.cache_entries ? args.rows.slot[row] : NO_SLOT;
    if (row >= live && slot == NO_SLOT) return;
    T *entry = row_of<T>(args.entry, row);
    int bytes = entry_bytes(args.cache_format, shape.latent + shape.rope,
                            sizeof(T) == 4 ? DTYPE_FP32 : DTYPE_BF16);
    uint8_t *cached = slot == NO_SLOT ? nullptr : (uint8_t *)args.cache_entries + slot * bytes;
    if (blockIdx.y == 0) return normalise_latent(args, entry, cached);

    int index = (blockIdx.y - 1) * ROPE_THREADS + threadIdx.x, pairs = shape.rope / 2;
    int head = index / pairs - 1, pair = index % pairs;
    const float *rotations = args.rotations + (int64_t)position * shape.rope;
    if (head < 0) {
        T *key = entry + shape.latent;
        rotate_pair(args, rotations, pair, key, key,
                    [&](int i, T value) { cache_value(args, cached, shape.latent + i, value); });
    } else if (head < shape.heads && args.query.data) {
        rotate_pair<T>(args, rotations, pair, head_of<T>(args.query, row, head),
                       head_of<T>(args.rotated_query, row, head), [](int, T) {});
    }
}

template <typename T> __global__ void cache_heads_kernel(CacheHeadsArgs args) {
    take_turn();
    const MlaShape &shape = args.shape;
    int row = blockIdx.x, head = blockIdx.y, key_width = shape.nope + shape.rope;
    int64_t slot = args.rows.slot[row];
    if (slot == NO_SLOT) return;
    const T *expanded = row_of<T>(args.expanded, row) + head * (shape.nope + shape.value);
    const T *rope = row_of<T>(args.key_rope, row);
    T *cached = (T *)args.cache_entries + (slot * shape.heads + head) * (key_width + shape.value);
    for (int i = threadIdx.x; i < key_width + shape.value; i += CACHE_HEADS_THREADS) {
        cached[i] = i < shape.nope  ? expanded[i]
                    : i < key_width ? rope[i - shape.nope]
                                    : expanded[i - shape.rope];
    }
}

} // namespace

void cuda_rope_and_cache(CudaDevice *device, const RopeAndCacheArgs *args) {
    int pairs = (args->shape.heads + 1) * (args->shape.rope / 2);
    LaunchShape shape = {dim3(args->rows.count, 1 + divide_up(pairs, ROPE_THREADS)), ROPE_THREADS};
    with_type(device, [&](auto zero) {
        launch(device, "rope_and_cache", rope_and_cache_kernel<decltype(zero)>, shape,
               RopeCall{*args, CodeMaker(device)});
    });
}

void cuda_cache_heads(CudaDevice *device, const CacheHeadsArgs *args) {
    LaunchShape shape = {dim3(args->rows.count, args->shape.heads), CACHE_HEADS_THREADS};
    with_type(device, [&](auto zero) {
        launch(device, "cache_heads", cache_heads_kernel<decltype(zero)>, shape, *args);
    });
}
