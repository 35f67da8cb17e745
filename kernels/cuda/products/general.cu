// A product of any type and shape. A warp takes 4 weight rows and 8 input rows, and its lanes
// share out the columns.
#include "kernels/cuda/products/grid.cuh"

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

template <DType TYPE> __device__ float weight_at(Weight weight, int64_t row, int column) {
    weight.type = TYPE; // a constant, for the compiler
    const char *data = (const char *)weight.data + row * weight_row_bytes(&weight);
    if (TYPE == DTYPE_FP32) return ((const float *)data)[column];
    if (TYPE == DTYPE_BF16) return to_float(((const bf16 *)data)[column]);
    size_t block = weight_first_scale(&weight, row) + column / dtype_traits(TYPE).block;
    return load_as_float(data, TYPE, column) *
           load_as_float(weight.scales, weight.scale_type, block);
}

template <typename T, DType TYPE>
__global__ void __launch_bounds__(WARPS *WARP)
    general_product(const __grid_constant__ ProductGrid grid) {
    take_turn();
    const ProductGrid::Part &part = part_of_block(grid);
    const Product &product = part.product;
    TileWork work = find_work(part);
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
                       weight_at<TYPE>(product.weight, weight_rows[i % WEIGHT_ROWS], column);
        }
    }
    float sum = scatter_sums(sums);
    if (product.gated) sum = gated_value(sum, __shfl_down_sync(ALL_LANES, sum, width));
    if (lane % WEIGHT_ROWS < width) {
        store_output<T>(product, work, lane / WEIGHT_ROWS, first_output + lane % WEIGHT_ROWS, sum);
    }
}

void run(CudaDevice *device, const ProductList &products, int) {
    DType type = products.at[0].weight.type;
    auto kernel = device->info.dtype == DTYPE_FP32 ? general_product<float, DTYPE_FP32>
                  : type == DTYPE_FP32             ? general_product<bf16, DTYPE_FP32>
                  : type == DTYPE_BF16             ? general_product<bf16, DTYPE_BF16>
                  : type == DTYPE_FP8              ? general_product<bf16, DTYPE_FP8>
                                                   : general_product<bf16, DTYPE_INT4>;
    ProductGrid grid = plan_grid(
        products, GROUP_ROWS, [](const Product &product) { return WARPS * warp_outputs(product); });
    launch(device, "general_product", kernel, {grid.blocks, WARPS * WARP}, grid);
}

} // namespace

ProductKernel general_kernel() {
    return {GROUP_ROWS, run};
}
