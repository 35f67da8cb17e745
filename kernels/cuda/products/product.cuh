// output = input × weightᵀ, described once for dense, per-head and routed products.
#pragma once

#include "kernels/cuda/common.cuh"

// Consecutive rows that share one matrix of a stack.
struct RowGroup {
    int32_t matrix, first_row, rows;
};

// What a block may do while earlier kernels still run. It may always read weights; see overlap.cuh.
enum class Start {
    AFTER_ALL,     // a routed block does nothing; any other prepares
    ROUTING_KNOWN, // a routed block prepares too
    AT_ONCE,       // the input is complete, and another product of the launch waits
    AFTER_GROUP,   // ROUTING_KNOWN, and it goes on as soon as its own group's input is complete
};

// Counts the finished outputs of each group, for a next product that starts AFTER_GROUP.
struct GroupProgress {
    unsigned *signalled = nullptr;
    const unsigned *awaited = nullptr;
};

struct Product {
    View input, output;
    Weight weight; // a stack of matrices: one, or one for each head or expert
    int rows;
    int outputs;        // of one matrix
    bool gated = false; // a matrix has gate rows, then up rows; the output is silu(gate) * up
    bool fp32_output = false, accumulate = false;

    int heads = 1;
    int64_t input_head_stride = 0, output_head_stride = 0;

    // A routed product's groups are on the device, and the unused ones have no rows.
    const RowGroup *groups = nullptr;
    int group_count = 0;
    const int32_t *source = nullptr; // optional: the input row of each output row

    Start start = Start::AFTER_ALL;
    GroupProgress progress = {};
};

// One launch serves up to two products, such as the shared and the routed experts.
struct ProductList {
    static constexpr int CAPACITY = 2;
    Product at[CAPACITY];
    int count;
};

struct ProductKernel {
    int group_rows; // the most rows that a group may have
    void (*run)(CudaDevice *device, const ProductList &products);
    bool tracks_groups = false; // whether it takes a GroupProgress
};

// Any type and shape, without tensor cores.
ProductKernel general_kernel();
// Streams the weights through registers, for a few rows a matrix.
ProductKernel skinny_kernel(int rows);
// Stages tiles in shared memory, for more.
ProductKernel tiled_kernel(const CudaDevice *device, int rows);

// Whether skinny and tiled can take it.
bool suits_tensor_cores(const CudaDevice *device, const Product &product);
// Fails the device unless some kernel can take it.
bool check_weight_type(CudaDevice *device, const Weight &weight);

// Whether multiply() would use cuBLAS, were the product not gated.
bool prefers_blas(const CudaDevice *device, const Product &product);
// Runs a product that is not routed, by the fastest means.
void multiply(CudaDevice *device, const Product &product);
