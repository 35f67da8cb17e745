// The operations that write the cache.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/rope.cuh"

namespace {

constexpr int CACHE_HEADS_THREADS = 256;

template <typename T> __global__ void rope_and_cache_kernel(const __grid_constant__ RopeCall args) {
    rope_block<T>(args, blockIdx.x);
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
    LaunchShape shape = {args->rows.count * rope_blocks_per_row(*args), ROPE_THREADS};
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
