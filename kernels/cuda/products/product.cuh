// output = input × weightᵀ, described once for dense, per-head and routed products.
#pragma once

#include "kernels/cuda/products/round_input.cuh"

// Consecutive rows that share one matrix of a stack.
struct RowGroup {
    int32_t matrix, first_row, rows;
};

struct Product {
    View input, output;
    Weight weight; // a stack of matrices: one, or one for each head or expert
    int rows;
    int outputs;        // of one matrix
    bool gated = false; // a matrix has gate rows, then up rows; the output is silu(gate) * up
    bool fp32_output = false, accumulate = false;
    const float *input_scales = nullptr; // the input is FP8, with [rows, blocks] of these

    int heads = 1;
    int64_t input_head_stride = 0, output_head_stride = 0;

    // A routed product's groups are on the device. The unused ones come last, and have no rows.
    const RowGroup *groups = nullptr;
    int group_count = 0;
    const int32_t *groups_used = nullptr;
    const int32_t *source = nullptr; // optional: the input row of each output row

    // For a product whose output is the input of a later one in the same launch: a zeroed counter
    // for each group, which both name.
    unsigned *progress = nullptr;
    CodeRows rounded_output = {}; // with `progress`, where the later product takes FP8 inputs
};

// One launch serves several products of one type, such as the shared and the routed experts.
struct ProductList {
    static constexpr int CAPACITY = 4;
    Product at[CAPACITY];
    int count;
    unsigned *queue = nullptr; // optional: a zeroed counter, by which blocks share uneven work
};

struct ProductKernel {
    int group_rows; // the most rows that a group may have
    void (*run)(CudaDevice *device, const ProductList &products, int group_rows);
    bool pipelined = false; // it takes FP8 inputs as codes, `progress`, and a queue
};

// Any type and shape, without tensor cores.
ProductKernel general_kernel();
// Streams the weights through registers, for a few rows a matrix.
ProductKernel skinny_kernel(int rows);
// With few rows a launch costs more than its work, so this one also does its neighbour's.
void skinny_product_and_rope(CudaDevice *device, const Product &product, int group_rows,
                             const RopeAndCacheArgs &rope);
// Stages tiles in shared memory, for more rows on any card.
ProductKernel tiled_kernel(int rows);
// Hopper's, for any number. `run` is null where it cannot take the product.
ProductKernel hopper_kernel_for_groups(const CudaDevice *device, const Product &product,
                                       double mean_rows, int most_rows);
ProductKernel hopper_kernel_for_dense(const CudaDevice *device, const Product &product);

// Whether a kernel other than the general one can take it.
inline bool suits_tensor_cores(const CudaDevice *device, const Product &product) {
    const Weight &weight = product.weight;
    return device->info.dtype == DTYPE_BF16 && weight.type != DTYPE_FP32 &&
           vector_aligned(weight.data, weight_row_bytes(&weight)) && weight.columns % 8 == 0 &&
           vector_aligned(product.input.data,
                          (product.input.stride | product.input_head_stride) * sizeof(bf16));
}
// Fails the device unless some kernel can take it.
bool check_weight_type(CudaDevice *device, const Weight &weight);

// Whether multiply() would use cuBLAS, were the product not gated.
bool prefers_blas(const CudaDevice *device, const Product &product);
// Runs a product that is not routed, by the fastest means. `room` is for round_input.
void multiply(CudaDevice *device, Product product, void *room);

// If the weight asks for FP8 inputs, rounds the input's `rows` rows into `room`, and points the
// product there: as codes and scales, or else in the device's type.
void round_input(CudaDevice *device, Product &product, int rows, bool as_codes, void *room);
// Points the product at codes and scales in `room`, for the caller to have written.
CodeRows read_codes(Product &product, void *room, int rows);
size_t rounded_input_bytes(const CudaDevice *device, size_t rows, int columns);
