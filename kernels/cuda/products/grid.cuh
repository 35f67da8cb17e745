// How the product kernels divide their work among blocks, and write their results.
#pragma once

#include "kernels/cuda/products/product.cuh"

#include <cuda_fp16.h>
#include <cuda_fp8.h>

struct ProductGrid {
    struct Part {
        Product product;
        int group_rows, block_outputs;
        int groups, tiles; // a block takes one group of rows and one tile of outputs
        int first_block;
    } parts[ProductList::CAPACITY];
    int blocks;
    int prefetching_blocks; // the first so many fetch their weights into L2 while they wait
};

int count_prefetching_blocks(const CudaDevice *device, const ProductGrid &grid);

// `block_outputs(product)` gives the width of a tile.
template <typename BlockOutputs>
ProductGrid plan_grid(const CudaDevice *device, const ProductList &products, int group_rows,
                      BlockOutputs block_outputs) {
    ProductGrid grid = {};
    for (int i = 0; i < ProductList::CAPACITY; i++) {
        ProductGrid::Part &part = grid.parts[i];
        part.first_block = grid.blocks;
        if (i >= products.count) continue;
        const Product &product = part.product = products.at[i];
        part.group_rows = group_rows;
        part.block_outputs = block_outputs(product);
        part.groups = product.groups ? product.group_count : divide_up(product.rows, group_rows);
        part.tiles = divide_up(product.outputs, part.block_outputs);
        grid.blocks += part.groups * part.tiles * product.heads;
    }
    grid.prefetching_blocks = count_prefetching_blocks(device, grid);
    return grid;
}

__device__ __forceinline__ const ProductGrid::Part &part_of_block(const ProductGrid &grid) {
    return grid.parts[(int)blockIdx.x >= grid.parts[1].first_block];
}

struct BlockWork : RowGroup {
    int head, first_output;
};

// Blocks that read the same weights are near each other, to meet in L2. For a routed product this
// reads the routing, so it must follow the wait for earlier kernels.
__device__ __forceinline__ BlockWork find_work(const ProductGrid::Part &part) {
    const Product &product = part.product;
    unsigned block = blockIdx.x - part.first_block, groups = part.groups, tiles = part.tiles;
    if (product.groups) {
        return {product.groups[block / tiles], 0, (int)(block % tiles) * part.block_outputs};
    }
    int first_row = block % groups * part.group_rows;
    int tile = block / groups % tiles, head = block / groups / tiles;
    RowGroup group = {head, first_row, min(part.group_rows, product.rows - first_row)};
    return {group, head, tile * part.block_outputs};
}

// The stack's row for an output, or with `up` for its second factor. Outputs past the end give the
// last, so that loads need no check.
__device__ __forceinline__ int64_t weight_row(const Product &product, const BlockWork &work,
                                              int output, bool up) {
    int64_t blocks_before = product.gated ? 2 * work.matrix + up : work.matrix;
    return blocks_before * product.outputs + min(output, product.outputs - 1);
}

template <typename W>
__device__ __forceinline__ void prefetch_weights(const ProductGrid::Part &part,
                                                 const BlockWork &work) {
#if __CUDA_ARCH__ >= 900
    const Product &product = part.product;
    int up_bit = product.gated, columns = product.weight.columns;
    // The instruction takes one lane at a time, so the rows are dealt out to the warps.
    for (int i = threadIdx.x / WARP; i < part.block_outputs << up_bit; i += blockDim.x / WARP) {
        int output = work.first_output + (i >> up_bit);
        if (threadIdx.x % WARP != 0 || output >= product.outputs) break;
        int64_t row = weight_row(product, work, output, i & up_bit);
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                         (const W *)product.weight.data + row * columns),
                     "r"(columns * (int)sizeof(W)));
    }
    __syncwarp();
#endif
}

// The first step of a tensor-core kernel, which must still wait for earlier kernels afterwards.
// Unless it needs the routing, a block can prepare while they run.
template <typename W>
__device__ __forceinline__ BlockWork begin_block(const ProductGrid &grid,
                                                 const ProductGrid::Part &part) {
    let_next_kernel_start();
    if (part.product.groups) wait_for_earlier_kernels();
    BlockWork work = find_work(part);
    if ((int)blockIdx.x < grid.prefetching_blocks && work.first_row == 0) {
        prefetch_weights<W>(part, work);
    }
    return work;
}

// `row` counts within the group.
template <typename T>
__device__ __forceinline__ const T *input_row(const Product &product, const BlockWork &work,
                                              int row) {
    row += work.first_row;
    return row_of<T>(product.input, product.source ? product.source[row] : row) +
           work.head * product.input_head_stride;
}

__device__ __forceinline__ int64_t output_index(const Product &product, const BlockWork &work,
                                                int row, int output) {
    return (work.first_row + row) * product.output.stride + work.head * product.output_head_stride +
           output;
}

template <typename T> __device__ __forceinline__ void put(T *to, float value, bool accumulate) {
    *to = from_float<T>(accumulate ? to_float(*to) + value : value);
}

// Ignores a place outside the group or the matrix.
template <typename T>
__device__ __forceinline__ void store_output(const Product &product, const BlockWork &work, int row,
                                             int output, float value) {
    if (row >= work.rows || output >= product.outputs) return;
    int64_t index = output_index(product, work, row, output);
    if (product.fp32_output) {
        put((float *)product.output.data + index, value, product.accumulate);
    } else {
        put((T *)product.output.data + index, value, product.accumulate);
    }
}

__device__ __forceinline__ float gated_value(float gate, float up) {
    return __fdividef(gate, 1 + expf(-gate)) * up;
}

using fp8 = __nv_fp8_e4m3;

__device__ __forceinline__ const float *scales_of_row(const Weight &weight, int64_t row) {
    return weight.scales + row * divide_up(weight.columns, FP8_BLOCK);
}

// Eight FP8 weights as bf16.
__device__ __forceinline__ uint4 expand_fp8(uint2 bytes, float scale) {
    auto pair = [scale](uint32_t bits) {
        float2 values = __half22float2(__nv_cvt_fp8x2_to_halfraw2((uint16_t)bits, __NV_E4M3));
        return pack_bf16(values.x * scale, values.y * scale);
    };
    return {pair(bytes.x), pair(bytes.x >> 16), pair(bytes.y), pair(bytes.y >> 16)};
}
