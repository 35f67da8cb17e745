// The choice of a sparse attention kernel, and the general one, which takes any type and shape.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

namespace {

constexpr int HEADS = 8, ENTRIES = 8; // that a block holds at once; a warp reads an entry

// A warp takes a head of a row.
template <typename T>
__global__ void attend_sparse_kernel(const __grid_constant__ AttendSparseArgs args,
                                     int slot_bytes) {
    extern __shared__ float entries[];
    take_turn();
    int row = blockIdx.x, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (row >= *args.rows.live) return;
    int latent = args.shape.latent, width = latent + args.shape.rope;
    int head = blockIdx.y * HEADS + warp;
    int64_t index = (int64_t)row * args.shape.heads + min(head, args.shape.heads - 1);
    const T *query = (const T *)args.query + index * width;
    EntryFormat format = args.cache.format;
    const int32_t *list = slot_list(args.lists, row);
    float *sums = entries + ENTRIES * width + warp * latent, peak = -INFINITY, mass = 0;
    for (int i = lane; i < latent; i += WARP) sums[i] = 0;
    for (int first = 0, count = list[0]; first < count; first += ENTRIES) {
        int64_t slot = list[1 + min(first + warp, count - 1)];
        const char *entry = (const char *)args.cache.entries + slot * slot_bytes;
        __syncthreads();
        for (int i = lane; i < width; i += WARP) {
            entries[warp * width + i] = format.encoding == CACHE_PLAIN
                                            ? to_float(((const T *)entry)[i])
                                            : entry_value(entry, format, width, i);
        }
        __syncthreads();
        float scores[ENTRIES] = {}, before = peak;
        for (int i = lane; i < width; i += WARP) {
            float value = to_float(query[i]);
#pragma unroll
            for (int j = 0; j < ENTRIES; j++) scores[j] += value * entries[j * width + i];
        }
#pragma unroll
        for (int j = 0; j < ENTRIES; j++) {
            scores[j] = first + j < count ? warp_sum(scores[j]) * args.scale : -INFINITY;
            peak = fmaxf(peak, scores[j]);
        }
        float correction = expf(before - peak);
        mass *= correction;
#pragma unroll
        for (float &score : scores) mass += score = expf(score - peak);
        for (int i = lane; i < latent; i += WARP) {
            float sum = sums[i] * correction;
#pragma unroll
            for (int j = 0; j < ENTRIES; j++) sum += scores[j] * entries[j * width + i];
            sums[i] = sum;
        }
    }
    for (int i = lane; head < args.shape.heads && i < latent; i += WARP) {
        ((T *)args.output)[index * latent + i] = from_float<T>(mass == 0 ? 0 : sums[i] / mass);
    }
}

// False if they cannot serve.
bool attend_on_tensor_cores(CudaDevice *device, const AttendSparseArgs &args) {
    if (args.shape.latent != LATENT || args.shape.rope != ROPE ||
        device->info.dtype != DTYPE_BF16 || args.kernel == DECODE_KERNEL_GENERAL) {
        return false;
    }
    CacheEncoding format = args.cache.format.encoding;
    SparseCall call = {};
    call.query = (const uint4 *)args.query;
    call.cache = (const char *)args.cache.entries;
    call.lists = args.lists;
    call.live = args.rows.live;
    call.heads = args.shape.heads;
    call.value_scale = format == CACHE_FP8 ? args.cache.format.scale : 1;
    call.scale_log2 = args.scale * call.value_scale * LOG2_E;
    call.output = (uint4 *)args.output;
    if (call.heads <= NARROW_HEADS || !runs_on_hopper(device, args.kernel)) {
        return attend_sparse_narrow(device, call, format, args.rows.count);
    }
    attend_sparse_on_hopper(device, call, format, args.rows.count);
    return true;
}

} // namespace

void cuda_attend_sparse(CudaDevice *device, const AttendSparseArgs *args) {
    if (args->rows.count == 0 || attend_on_tensor_cores(device, *args)) return;
    const MlaShape &shape = args->shape;
    size_t bytes = sizeof(float) * (ENTRIES * (shape.latent + shape.rope) + HEADS * shape.latent);
    dim3 grid(args->rows.count, divide_up(shape.heads, HEADS));
    with_type(device, [&](auto zero) {
        launch(device, "attend_sparse", attend_sparse_kernel<decltype(zero)>,
               {grid, HEADS * WARP, bytes}, *args,
               entry_bytes(args->cache.format, args->cache.width, device->info.dtype));
    });
}
