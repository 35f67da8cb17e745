// Turns an item's number into its work, and takes the next number.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"

__device__ __forceinline__ TileOutput output_of(const ProductPlan::Part &part,
                                                const TileWork &work) {
    const Product &product = part.product;
    int size = product.fp32_output ? sizeof(float) : sizeof(bf16);
    return {(char *)product.output.data + output_index(product, work, 0, work.first_output) * size,
            (int)product.output.stride * size,
            min(product.outputs - work.first_output, part.run * part.tile_outputs),
            work.rows,
            product.gated,
            product.fp32_output,
            product.accumulate,
            part.in_runs,
            part.tile_outputs};
}

// Numbers items through the parts in order, so that an item needs only earlier ones' results.
struct ItemFinder {
    const ProductPlan &plan;
    int routed_groups = -1;

    __device__ __forceinline__ void read_routing() {
        if (routed_groups >= 0) return;
        wait_for_earlier_kernels();
        const int32_t *used = plan.parts[plan.count - 1].product.groups_used;
        routed_groups = used ? __ldcg(used) : 0;
    }

    __device__ __forceinline__ unsigned from_queue() {
        read_routing();
        unsigned taken = threadIdx.x % WARP == 0 ? atomicAdd(plan.queue, 1) : 0;
        return plan.first_queued + __shfl_sync(ALL_LANES, taken, 0);
    }

    __device__ __forceinline__ unsigned first() {
        return blockIdx.x < plan.first_queued ? blockIdx.x : from_queue();
    }

    __device__ __forceinline__ unsigned after(unsigned number) {
        return plan.queue ? from_queue() : number + gridDim.x;
    }

    __device__ __forceinline__ Item find(unsigned number) {
#pragma unroll 1
        for (int i = 0; i < plan.count; i++) {
            const ProductPlan::Part &part = plan.parts[i];
            if (part.product.groups) read_routing();
            unsigned groups = part.product.groups ? routed_groups : part.groups;
            unsigned items = groups * part.product.heads * part.runs * part.splits;
            if (number < items) return item_of(i, number, groups);
            number -= items;
        }
        Item none = {};
        none.part = -1;
        return none;
    }

    __device__ __forceinline__ Item item_of(int index, unsigned number, unsigned groups) const {
        const ProductPlan::Part &part = plan.parts[index];
        const Product &product = part.product;
        unsigned splits = part.splits, runs = part.runs, place = number / splits;
        int split = number % splits, head = place / (groups * runs);
        place -= head * groups * runs;
        unsigned inner = part.tiles_first ? runs : groups, high = place / inner,
                 low = place % inner;
        int group = part.tiles_first ? high : low,
            tile = (part.tiles_first ? low : high) * part.run;
        int first_row = group * part.group_rows;
        RowGroup rows = {head, first_row, min(part.group_rows, product.rows - first_row)};
        if (product.groups) {
            const RowGroup &from = product.groups[group];
            rows = {__ldcg(&from.matrix), __ldcg(&from.first_row), __ldcg(&from.rows)};
        }
        int first_step = split * part.steps / splits, end = (split + 1) * part.steps / splits;
        TileWork work = {rows, group, head, tile * part.tile_outputs};
        return {output_of(part, work),
                index,
                min(part.run, part.tiles - tile),
                end - first_step,
                first_step,
                split,
                part.splits,
                part.first_slot + (int)number,
                product.progress && !part.awaited,
                work};
    }
};
