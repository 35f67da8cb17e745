// A product of any type and shape. A warp takes 4 weight rows and 8 input rows, and its lanes
// share out the columns.
#include "kernels/cuda/products/grid.cuh"

#include <type_traits>

namespace {

constexpr int WARPS = 4, WEIGHT_ROWS = 4, GROUP_ROWS = WARP / WEIGHT_ROWS;

__host__ __device__ int warp_outputs(const Product &product) {
    return product.gated ? WEIGHT_ROWS / 2 : WEIGHT_ROWS;
}

// Lane i receives the warp's total of values[i].
__device__ __forceinline__ float scatter_sums(float (&values)[WARP]) {
#pragma unroll
    for (int half = WARP / 2; half > 0; half /= 2) {
        bool upper = threadIdx.x & half;
#pragma unroll
        for (int i = 0; i < WARP / 2; i++) {
            if (i >= half) continue;
            float kept = upper ? values[i + half] : values[i];
            float sent = upper ? values[i] : values[i + half];
            values[i] = kept + __shfl_xor_sync(ALL_LANES, sent, half);
        }
    }
    return values[0];
}

template <typename W> __device__ float weight_at(const Weight &weight, int64_t row, int column) {
    float value = (float)((const W *)weight.data)[row * weight.columns + column];
    if constexpr (std::is_same_v<W, fp8>) value *= scales_of_row(weight, row)[column / FP8_BLOCK];
    return value;
}

template <typename T, typename W>
__global__ void __launch_bounds__(WARPS *WARP)
    general_product(const __grid_constant__ ProductGrid grid) {
    wait_for_earlier_kernels();
    let_next_kernel_start(); // in this order: see overlap.cuh
    const ProductGrid::Part &part = part_of_block(grid);
    const Product &product = part.product;
    BlockWork work = find_work(part, true);
    int lane = threadIdx.x % WARP, width = warp_outputs(product);
    int first_output = work.first_output + threadIdx.x / WARP * width;
    if (work.rows == 0 || first_output >= product.outputs) return;

    int64_t weight_rows[WEIGHT_ROWS];
    const T *inputs[GROUP_ROWS];
    for (int i = 0; i < WEIGHT_ROWS; i++) {
        weight_rows[i] = weight_row(product, work, first_output + i % width, i >= width);
    }
    for (int i = 0; i < GROUP_ROWS; i++) {
        inputs[i] = input_row<T>(product, work, min(i, work.rows - 1));
    }
    float sums[WARP] = {};
#pragma unroll 2
    for (int column = lane; column < product.weight.columns; column += WARP) {
#pragma unroll
        for (int i = 0; i < WARP; i++) {
            sums[i] += to_float(inputs[i / WEIGHT_ROWS][column]) *
                       weight_at<W>(product.weight, weight_rows[i % WEIGHT_ROWS], column);
        }
    }
    float sum = scatter_sums(sums);
    if (product.gated) sum = gated_value(sum, __shfl_down_sync(ALL_LANES, sum, width));
    if (lane % WEIGHT_ROWS < width) {
        store_output<T>(product, work, lane / WEIGHT_ROWS, first_output + lane % WEIGHT_ROWS, sum);
    }
}

void run(CudaDevice *device, const ProductList &products) {
    DType type = products.at[0].weight.type;
    auto kernel = device->info.dtype == DTYPE_FP32 ? general_product<float, float>
                  : type == DTYPE_FP32             ? general_product<bf16, float>
                  : type == DTYPE_BF16             ? general_product<bf16, bf16>
                                                   : general_product<bf16, fp8>;
    ProductGrid grid = plan_grid(
        products, GROUP_ROWS, [](const Product &product) { return WARPS * warp_outputs(product); });
    launch(device, "general_product", kernel, {grid.blocks, WARPS * WARP}, grid);
}

} // namespace

ProductKernel general_kernel() {
    return {GROUP_ROWS, run};
}
