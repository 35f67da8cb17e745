// How a product overlaps the kernels before it: a block prepares and starts on its weights, and
// only then waits for its input.
//
// The next kernel starts once every block has finished waiting or left, and some block always waits
// in full. So that kernel knows all those before this one to be finished, and its blocks can never
// hold a place that the blocks they wait for still need.
#pragma once

#include "kernels/cuda/products/grid.cuh"

__device__ __forceinline__ void await_group(const Product &product, int group) {
    constexpr int most_polls = 1 << 24, pause_ns = 100; // seconds: a fault must not hang the card
    if (threadIdx.x == 0) {
        const volatile unsigned *finished = product.progress.awaited + group;
        for (int polls = 0; *finished < (unsigned)product.weight.columns; polls++) {
            if (polls == most_polls) __trap();
            __nanosleep(pause_ns);
        }
        __threadfence();
    }
    __syncthreads();
}

struct BlockStart {
    bool has_waited;
    BlockWork work;

    // A `late` block gets its place only when others leave, so it has nothing to overlap.
    __device__ BlockStart(const ProductGrid::Part &part, bool late) {
        const Product &product = part.product;
        has_waited = late || (product.groups && product.start == Start::AFTER_ALL);
        if (has_waited) wait_for_earlier_kernels();
        work = find_work(part, has_waited);
        if (work.rows == 0 && blockIdx.x == 0) wait_for_earlier_kernels(); // before it leaves
    }

    __device__ void await_input(const Product &product) const {
        if (!has_waited) {
            if (product.start == Start::AFTER_GROUP && blockIdx.x > 0) {
                await_group(product, work.index);
            } else if (product.start == Start::AT_ONCE) {
                __threadfence(); // drops what L1 holds of an earlier input
            } else {
                wait_for_earlier_kernels();
            }
        }
        let_next_kernel_start();
    }
};

// After the whole block has stored its results.
__device__ __forceinline__ void signal_outputs(const ProductGrid::Part &part,
                                               const BlockWork &work) {
    const Product &product = part.product;
    if (!product.progress.signalled) return;
    __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence();
    atomicAdd(product.progress.signalled + work.index,
              min(part.block_outputs, product.outputs - work.first_output));
}
