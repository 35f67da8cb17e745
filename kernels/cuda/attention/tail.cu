// A warp per row and head, a lane per slot of the tail.
#include "kernels/cuda/attention/pieces.cuh"

namespace {

constexpr int WARPS = 4;

// Merges `count` slots, at most WARP, into the query's output, and returns the new lse.
template <typename T, typename Cached>
__device__ float merge_slots(const Problem &problem, int query, int key_head, int first, int count,
                             float lse) {
    __shared__ float weights[WARPS][WARP];
    const T *values = problem.at<T>(problem.query, query, key_head);
    T *output = problem.at<T>(problem.output, query, key_head);
    CacheReader<Cached> read_key = {problem.key_format, problem.cache.width};
    CacheReader<Cached> read_value = {problem.value_format, problem.cache.width};
    int lane = threadIdx.x % WARP;
    float own = -INFINITY;
    for (int i = 0; i < count; i++) {
        const Cached *key = head_of<Cached>(problem.front, first + i, key_head);
        float score = 0;
        for (int column = lane; column < problem.key_width; column += WARP) {
            score += to_float(values[column]) * read_key(key, column);
        }
        score = warp_sum(score) * problem.scale;
        if (lane == i) own = score;
    }
    float peak = fmaxf(lse, warp_max(own)), earlier = expf(lse - peak);
    float *weight = weights[threadIdx.x / WARP];
    weight[lane] = expf(own - peak);
    float mass = earlier + warp_sum(weight[lane]);
    __syncwarp();
    for (int column = lane; column < problem.value_width; column += WARP) {
        float sum = earlier * to_float(output[column]);
        for (int i = 0; i < count; i++) {
            sum += weight[i] *
                   read_value(head_of<Cached>(problem.values, first + i, key_head), column);
        }
        output[column] = from_float<T>(sum / mass);
    }
    __syncwarp();
    return peak + logf(mass);
}

template <typename T, typename Cached>
__global__ void tail_kernel(const __grid_constant__ Problem problem, Tail tail) {
    take_turn();
    const Rows &rows = problem.rows;
    int64_t index = (int64_t)blockIdx.x * WARPS + threadIdx.x / WARP;
    int query = (int)(index / problem.key_heads), key_head = (int)(index % problem.key_heads);
    int row = query / problem.group;
    if (row >= min(rows.count, *rows.live)) return;
    KeyRange slots = tail_slots(tail, row, rows.slot[row], problem.sliding_window);
    float lse = problem.lse_at(query, key_head);
    for (int slot = slots.first; slot < slots.end; slot += WARP) {
        lse = merge_slots<T, Cached>(problem, query, key_head, slot, min(slots.end - slot, WARP),
                                     lse);
    }
    __syncwarp();
    if (threadIdx.x % WARP == 0) problem.lse_at(query, key_head) = lse;
}

} // namespace

void merge_tails(CudaDevice *device, const Problem &problem, Tail tail) {
    unsigned blocks = divide_up(problem.rows.count * problem.heads(), WARPS);
    with_types(device, problem, [&](auto zero, auto cached) {
        launch(device, "attend_tail", tail_kernel<decltype(zero), decltype(cached)>,
               {blocks, WARPS * WARP}, problem, tail);
    });
}
