// The indexer's keys and queries. A warp takes one of either.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

constexpr int WARPS = 8;

template <typename T> struct IndexerVector {
    const IndexRowsArgs &args;
    const T *from;
    const float *rotations;
    bool is_key;
    float mean = 0, factor = 1;

    __device__ void measure() {
        int width = args.shape.width, lane = threadIdx.x % WARP;
        float sum = 0, squares = 0;
        for (int i = lane; i < width; i += WARP) sum += to_float(from[i]);
        mean = warp_sum(sum) / width;
        for (int i = lane; i < width; i += WARP) {
            squares += (to_float(from[i]) - mean) * (to_float(from[i]) - mean);
        }
        factor = rsqrtf(warp_sum(squares) / width + INDEXER_EPSILON);
    }

    __device__ float normed(int i) const {
        float value = to_float(from[i]);
        return is_key ? (value - mean) * factor * args.gain[i] + args.bias[i] : value;
    }

    __device__ float rotated(int i) const {
        if (i >= args.rope) return normed(i);
        int apart = args.interleaved ? 1 : args.rope / 2;
        bool second = args.interleaved ? i % 2 : i >= apart;
        int pair = args.interleaved ? i / 2 : i - second * apart;
        float other = second ? normed(i - apart) : -normed(i + apart);
        return normed(i) * rotations[2 * pair] + other * rotations[2 * pair + 1];
    }

    // Into row `index` of `to`. Returns the scale.
    __device__ float store(void *to, int64_t index) const {
        int width = args.shape.width, lane = threadIdx.x % WARP;
        int64_t start = index * width;
        if (!args.keys.scales) {
            for (int i = lane; i < width; i += WARP)
                ((T *)to)[start + i] = from_float<T>(rotated(i));
            return 1;
        }
        float largest = 0;
#pragma unroll 4
        for (int i = lane; i < width; i += WARP) largest = fmaxf(largest, fabsf(rotated(i)));
        float scale = indexer_scale(warp_max(largest)), inverse = 1 / scale;
#pragma unroll 4
        for (int i = lane; i < width; i += WARP) {
            ((uint8_t *)to)[start + i] = float_to_fp8(rotated(i) * inverse);
        }
        return scale;
    }
};

template <typename T>
__global__ void index_rows_kernel(const __grid_constant__ IndexRowsArgs args) {
    take_turn();
    int heads = args.shape.heads, width = args.shape.width;
    int row = blockIdx.x, head = blockIdx.y * WARPS + threadIdx.x / WARP - 1;
    int slot = args.rows.slot[row], position = args.rows.position[row];
    if (row >= *args.rows.live || head >= heads) return;
    const float *rotations = args.rotations + (int64_t)position * args.rope;
    bool leads = threadIdx.x % WARP == 0;
    if (head >= 0) {
        int64_t index = (int64_t)row * heads + head;
        IndexerVector<T> query = {args, row_of<T>(args.query, row) + head * width, rotations,
                                  false};
        float scale = query.store(args.queries, index);
        if (leads) args.weights[index] *= scale / sqrtf(heads * width);
    } else if (slot != NO_SLOT) {
        IndexerVector<T> key = {args, row_of<T>(args.key, row), rotations, true};
        key.measure();
        float scale = key.store(args.keys.values, slot);
        if (leads && args.keys.scales) args.keys.scales[slot] = scale;
    }
}

} // namespace

void cuda_index_rows(CudaDevice *device, const IndexRowsArgs *args) {
    LaunchShape shape = {dim3(args->rows.count, divide_up(1 + args->shape.heads, WARPS)),
                         WARPS * WARP};
    with_type(device, [&](auto zero) {
        launch(device, "index_rows", index_rows_kernel<decltype(zero)>, shape, *args);
    });
}
