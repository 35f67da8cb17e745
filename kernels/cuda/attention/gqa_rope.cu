// Prepares queries, keys and values, with a warp for each head of each.
#include "kernels/cuda/fp8_codes.cuh"
#include "kernels/cuda/ops.cuh"

namespace {

constexpr int WARPS = 8;

template <typename T> struct HeadInput {
    const T *values;
    const float *bias; // optional

    __device__ __forceinline__ float operator[](int i) const {
        return to_float(values[i]) + (bias ? bias[i] : 0);
    }
};

template <typename T>
__device__ HeadInput<T> head_input(View view, const float *bias, int row, int first) {
    return {row_of<T>(view, row) + first, bias ? bias + first : nullptr};
}

template <typename T> struct HeadOutput {
    void *values;
    float fp8_scale; // 0: they keep their type
    CodeMaker code;

    __device__ __forceinline__ void set(int i, float value) const {
        T rounded = from_float<T>(value);
        if (fp8_scale == 0) {
            ((T *)values)[i] = rounded;
        } else {
            ((uint8_t *)values)[i] = code(to_float(rounded), fp8_scale);
        }
    }
};

// `to` may be the input.
template <typename T>
__device__ void normalise_and_rotate(const GqaRopeAndCacheArgs &args, int position,
                                     HeadInput<T> input, const float *gain, HeadOutput<T> to) {
    int size = args.shape.head_size, lane = threadIdx.x % WARP;
    float squares = 0;
    for (int i = lane; gain && i < size; i += WARP) squares += input[i] * input[i];
    float scale = rsqrtf(warp_sum(squares) / size + args.epsilon);
    __syncwarp();
    const float *rotations = args.rotations + (int64_t)position * size;
    for (int pair = lane; pair < size / 2; pair += WARP) {
        int first = args.interleaved ? 2 * pair : pair;
        int second = first + (args.interleaved ? 1 : size / 2);
        float x = input[first], y = input[second];
        if (gain) x *= scale * gain[first], y *= scale * gain[second];
        float cosine = rotations[2 * pair], sine = rotations[2 * pair + 1];
        to.set(first, x * cosine - y * sine);
        to.set(second, y * cosine + x * sine);
    }
}

// A row's warps take its keys, then its values, then its queries.
template <typename T>
__global__ void rope_kernel(const __grid_constant__ GqaRopeAndCacheArgs args, CodeMaker code) {
    take_turn();
    int size = args.shape.head_size, key_heads = args.shape.key_heads;
    int row = blockIdx.x, head = blockIdx.y * WARPS + threadIdx.x / WARP;
    int live = *args.rows.live, position = args.rows.position[row];
    int64_t slot = args.rows.slot[row];
    if (head >= 2 * key_heads) {
        head -= 2 * key_heads;
        if (row >= live || !args.query.data || head >= args.shape.heads) return;
        HeadInput<T> input = head_input<T>(args.query, args.query_bias, row, head * size);
        return normalise_and_rotate(args, position, input, args.query_gain,
                                    HeadOutput<T>{(void *)input.values, 0, code});
    }
    if (slot == NO_SLOT) return;
    HeadInput<T> input = head_input<T>(args.key_value, args.key_value_bias, row, head * size);
    EntryFormat format = args.cache_format;
    bool is_value = head >= key_heads, plain = format.encoding == CACHE_PLAIN;
    int64_t first = ((slot * key_heads + head % key_heads) * 2 + is_value) * size;
    HeadOutput<T> to = {(char *)args.cache_entries + first * (plain ? sizeof(T) : 1),
                        plain      ? 0
                        : is_value ? format.value_scale
                                   : format.scale,
                        code};
    if (!is_value) return normalise_and_rotate(args, position, input, args.key_gain, to);
    for (int i = threadIdx.x % WARP; i < size; i += WARP) to.set(i, input[i]);
}

} // namespace

void cuda_gqa_rope_and_cache(CudaDevice *device, const GqaRopeAndCacheArgs *args) {
    int heads = 2 * args->shape.key_heads + (args->query.data ? args->shape.heads : 0);
    LaunchShape shape = {dim3(args->rows.count, divide_up(heads, WARPS)), WARPS * WARP};
    with_type(device, [&](auto zero) {
        launch(device, "gqa_rope_and_cache", rope_kernel<decltype(zero)>, shape, *args,
               CodeMaker(device));
    });
}
