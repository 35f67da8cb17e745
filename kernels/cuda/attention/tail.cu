// A warp per row and head, a lane per slot of the tail.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

constexpr int WARPS = 4;

// Merges `count` entries, at most WARP, into `output`, and returns the new lse.
template <typename T>
__device__ float merge_entries(const AttendLatentArgs &args, const T *query, const T *entries,
                               int count, T *output, float lse) {
    __shared__ float weights[WARPS][WARP];
    int lane = threadIdx.x % WARP, width = args.shape.latent + args.shape.rope;
    float own = -INFINITY;
    for (int i = 0; i < count; i++) {
        float score = 0;
        for (int column = lane; column < width; column += WARP) {
            score += to_float(query[column]) * to_float(entries[i * args.cache.width + column]);
        }
        score = warp_sum(score) * args.scale;
        if (lane == i) own = score;
    }
    float peak = fmaxf(lse, warp_max(own)), earlier = expf(lse - peak);
    float *weight = weights[threadIdx.x / WARP];
    weight[lane] = expf(own - peak);
    float mass = earlier + warp_sum(weight[lane]);
    __syncwarp();
    for (int column = lane; column < args.shape.latent; column += WARP) {
        float sum = earlier * to_float(output[column]);
        for (int i = 0; i < count; i++) {
            sum += weight[i] * to_float(entries[i * args.cache.width + column]);
        }
        output[column] = from_float<T>(sum / mass);
    }
    __syncwarp();
    return peak + logf(mass);
}

template <typename T> __global__ void tail_kernel(const __grid_constant__ AttendTailArgs tail) {
    take_turn();
    const AttendLatentArgs &args = tail.shared;
    int64_t index = (int64_t)blockIdx.x * WARPS + threadIdx.x / WARP;
    int row = (int)(index / args.shape.heads);
    if (row >= min(args.rows.count, *args.rows.live) || args.rows.slot[row] == NO_SLOT) return;
    const T *query = (const T *)args.query + index * (args.shape.latent + args.shape.rope);
    T *output = (T *)args.output + index * args.shape.latent;
    float lse = args.lse[index];
    KeyRange slots = tail_slots(tail.tail, row, args.rows.slot[row], 0);
    for (int slot = slots.first; slot < slots.end; slot += WARP) {
        const T *entries = row_of<T>({args.cache.entries, args.cache.width}, slot);
        lse = merge_entries(args, query, entries, min(slots.end - slot, WARP), output, lse);
    }
    if (threadIdx.x % WARP == 0) args.lse[index] = lse;
}

} // namespace

void cuda_attend_tail(CudaDevice *device, const AttendTailArgs *args) {
    unsigned blocks = divide_up(args->shared.rows.count * args->shared.shape.heads, WARPS);
    with_type(device, [&](auto zero) {
        launch(device, "attend_tail", tail_kernel<decltype(zero)>, {blocks, WARPS * WARP}, *args);
    });
}
