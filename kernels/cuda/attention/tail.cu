// A warp per row and head, a lane per slot of the tail.
#include "kernels/cuda/attention/pieces.cuh"

namespace {

constexpr int WARPS = 4;

// Merges `count` slots, at most WARP, into the query's output, and returns the new lse.
template <typename T>
__device__ float merge_slots(const Problem &problem, int query, int key_head, int first, int count,
                             float lse) {
    __shared__ float weights[WARPS][WARP];
    const T *values = problem.at<T>(problem.query, query, key_head);
    T *output = problem.at<T>(problem.output, query, key_head);
    int lane = threadIdx.x % WARP;
    float own = -INFINITY;
    for (int i = 0; i < count; i++) {
        const T *key = head_of<T>(problem.front, first + i, key_head);
        float score = 0;
        for (int column = lane; column < problem.key_width; column += WARP) {
            score += to_float(values[column]) * to_float(key[column]);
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
            sum += weight[i] * to_float(head_of<T>(problem.values, first + i, key_head)[column]);
        }
        output[column] = from_float<T>(sum / mass);
    }
    __syncwarp();
    return peak + logf(mass);
}

template <typename T>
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
        lse = merge_slots<T>(problem, query, key_head, slot, min(slots.end - slot, WARP), lse);
    }
    __syncwarp();
    if (threadIdx.x % WARP == 0) problem.lse_at(query, key_head) = lse;
}

} // namespace

void merge_tails(CudaDevice *device, const Problem &problem, Tail tail) {
    unsigned blocks = divide_up(problem.rows.count * problem.heads(), WARPS);
    with_type(device, [&](auto zero) {
        launch(device, "attend_tail", tail_kernel<decltype(zero)>, {blocks, WARPS * WARP}, problem,
               tail);
    });
}
