// The operations that write the cache.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

constexpr int ROPE_THREADS = 512, CACHE_HEADS_THREADS = 256;

// `from` and `to` may be the same; `copy` is optional.
template <typename T>
__device__ void rotate_pair(const RopeAndCacheArgs &args, const float *rotations, int pair,
                            const T *from, T *to, T *copy) {
    int first = args.interleaved ? 2 * pair : pair;
    int second = first + (args.interleaved ? 1 : args.shape.rope / 2);
    float cosine = rotations[2 * pair], sine = rotations[2 * pair + 1];
    float x = to_float(from[first]), y = to_float(from[second]);
    T new_x = from_float<T>(x * cosine - y * sine), new_y = from_float<T>(y * cosine + x * sine);
    to[first] = new_x;
    to[second] = new_y;
    if (!copy) return;
    copy[first] = new_x;
    copy[second] = new_y;
}

template <typename T>
__device__ void normalise_latent(const RopeAndCacheArgs &args, T *latent, T *copy) {
    int width = args.shape.latent;
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += ROPE_THREADS) {
        squares += to_float(latent[i]) * to_float(latent[i]);
    }
    float scale = rsqrtf(block_sum(squares) / width + args.epsilon);
    for (int i = threadIdx.x; i < width; i += ROPE_THREADS) {
        T value = from_float<T>(to_float(latent[i]) * scale * args.latent_gain[i]);
        latent[i] = value;
        if (copy) copy[i] = value;
    }
}

// A row's first block takes its latent. The others take one pair per thread: the key's, then each
// head's.
template <typename T> __global__ void rope_and_cache_kernel(RopeAndCacheArgs args) {
    const MlaShape &shape = args.shape;
    if (threadIdx.x < shape.latent) prefetch_to_l2(args.latent_gain + threadIdx.x);
    take_turn();
    int row = blockIdx.x, live = *args.rows.live, position = args.rows.position[row];
    int64_t slot = args.cache_entries ? args.rows.slot[row] : NO_SLOT;
    if (row >= live && slot == NO_SLOT) return;
    T *entry = row_of<T>(args.entry, row);
    T *cached =
        slot == NO_SLOT ? nullptr : (T *)args.cache_entries + slot * (shape.latent + shape.rope);
    if (blockIdx.y == 0) return normalise_latent(args, entry, cached);

    int index = (blockIdx.y - 1) * ROPE_THREADS + threadIdx.x, pairs = shape.rope / 2;
    int head = index / pairs - 1, pair = index % pairs;
    const float *rotations = args.rotations + (int64_t)position * shape.rope;
    if (head < 0) {
        T *key = entry + shape.latent;
        rotate_pair(args, rotations, pair, key, key, cached ? cached + shape.latent : nullptr);
    } else if (head < shape.heads && args.query.data) {
        rotate_pair<T>(args, rotations, pair, head_of<T>(args.query, row, head),
                       head_of<T>(args.rotated_query, row, head), nullptr);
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
        launch(device, "rope_and_cache", rope_and_cache_kernel<decltype(zero)>, shape, *args);
    });
}

void cuda_cache_heads(CudaDevice *device, const CacheHeadsArgs *args) {
    LaunchShape shape = {dim3(args->rows.count, args->shape.heads), CACHE_HEADS_THREADS};
    with_type(device, [&](auto zero) {
        launch(device, "cache_heads", cache_heads_kernel<decltype(zero)>, shape, *args);
    });
}
