#include "base/random.h"
#include "kernels/convert.h"
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/ops.cuh"

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <type_traits>

constexpr int FILL_THREADS = 256, FILL_BLOCKS_PER_PROCESSOR = 32;

struct Int4Pair {};

template <typename T> static __global__ void fill_kernel(FillRandomArgs args) {
    take_turn();
    auto value = [&](size_t i) {
        return (2 * random_uniform(random_key(args.key, i)) - 1) * sqrtf(3) * args.deviation;
    };
    constexpr bool pairs = std::is_same_v<T, Int4Pair>;
    size_t step = (size_t)gridDim.x * FILL_THREADS, end = pairs ? (args.count + 1) / 2 : args.count;
    for (size_t i = (size_t)blockIdx.x * FILL_THREADS + threadIdx.x; i < end; i += step) {
        if constexpr (pairs) {
            ((uint8_t *)args.data)[i] =
                float_to_int4(value(2 * i)) | float_to_int4(value(2 * i + 1)) << 4;
        } else {
            ((T *)args.data)[i] = T(value(i));
        }
    }
}

// Products read their weights before they wait, so none may start until a fill is complete.
static __global__ void fence_kernel() {
    wait_for_earlier_kernels();
}

void cuda_fill_random(CudaDevice *device, const FillRandomArgs *args) {
    auto kernel = args->type == DTYPE_FP32   ? fill_kernel<float>
                  : args->type == DTYPE_BF16 ? fill_kernel<bf16>
                  : args->type == DTYPE_FP16 ? fill_kernel<__half>
                  : args->type == DTYPE_FP8  ? fill_kernel<__nv_fp8_e4m3>
                                             : fill_kernel<Int4Pair>;
    size_t blocks = std::min<size_t>((args->count + FILL_THREADS - 1) / FILL_THREADS,
                                     device->info.processors * FILL_BLOCKS_PER_PROCESSOR);
    launch(device, "fill_random", kernel, {(unsigned)blocks, FILL_THREADS}, *args);
    if (device->overlap_launches) launch(device, "fence", fence_kernel, {1, 1});
}
