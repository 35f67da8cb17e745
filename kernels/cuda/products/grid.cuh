// How the product kernels divide their work among blocks, and write their results.
#pragma once

#include "kernels/cuda/products/formats.cuh"
#include "kernels/cuda/products/product.cuh"

struct ProductGrid {
    static constexpr int PARTS = 2; // no more can run at once without `progress`
    struct Part {
        Product product;
        int group_rows, block_outputs;
        int groups, tiles; // a block takes one group of rows and one tile of outputs
        int first_block;
    } parts[PARTS];
    int blocks;
};

// `block_outputs(product)` gives the width of a tile.
template <typename BlockOutputs>
ProductGrid plan_grid(const ProductList &products, int group_rows, BlockOutputs block_outputs) {
    ProductGrid grid = {};
    for (int i = 0; i < ProductGrid::PARTS; i++) {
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
    return grid;
}

__device__ __forceinline__ const ProductGrid::Part &part_of_block(const ProductGrid &grid) {
    return grid.parts[(int)blockIdx.x >= grid.parts[1].first_block];
}

struct TileWork : RowGroup {
    int index; // of the group
    int head, first_output;
};

// Blocks that read the same weights are near each other, to meet in L2. Only a routed product waits
// here; any other can start on its weights first.
__device__ __forceinline__ TileWork find_work(const ProductGrid::Part &part) {
    const Product &product = part.product;
    unsigned block = blockIdx.x - part.first_block, groups = part.groups, tiles = part.tiles;
    if (product.groups) {
        wait_for_earlier_kernels();
        return {product.groups[block / tiles], (int)(block / tiles), 0,
                (int)(block % tiles) * part.block_outputs};
    }
    int index = block % groups, first_row = index * part.group_rows;
    int tile = block / groups % tiles, head = block / groups / tiles;
    RowGroup group = {head, first_row, min(part.group_rows, product.rows - first_row)};
    return {group, index, head, tile * part.block_outputs};
}

// The stack's row for an output, or with `up` for its second factor. Outputs past the end give the
// last, so that loads need no check.
__device__ __forceinline__ int64_t weight_row(const Product &product, const TileWork &work,
                                              int output, bool up) {
    int64_t blocks_before = product.gated ? 2 * work.matrix + up : work.matrix;
    return blocks_before * product.outputs + min(output, product.outputs - 1);
}

// `row` counts within the group.
template <typename T>
__device__ __forceinline__ const T *input_row(const Product &product, const TileWork &work,
                                              int row) {
    row += work.first_row;
    return row_of<T>(product.input, product.source ? product.source[row] : row) +
           work.head * product.input_head_stride;
}

__device__ __forceinline__ int64_t output_index(const Product &product, const TileWork &work,
                                                int row, int output) {
    return (work.first_row + row) * product.output.stride + work.head * product.output_head_stride +
           output;
}

template <typename T> __device__ __forceinline__ void put(T *to, float value, bool accumulate) {
    *to = from_float<T>(accumulate ? to_float(*to) + value : value);
}

// Ignores a place outside the group or the matrix.
template <typename T>
__device__ __forceinline__ void store_output(const Product &product, const TileWork &work, int row,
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
