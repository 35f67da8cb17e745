// Takes the sums of a tiled product from the tensor cores' lanes to the output.
#pragma once

#include "kernels/cuda/products/grid.cuh"
#include "kernels/cuda/products/tile_mma.cuh"

constexpr int RUN = 8;              // adjacent outputs that a lane stores at once
constexpr int RUN_SLICES = RUN / 2; // the slices that they are in

// The tensor cores give a lane 2 of every 8 tile rows. Loading the weights in this order turns
// those of 4 slices into 8 adjacent outputs.
__device__ __forceinline__ int output_of_tile_row(int row) {
    return row / 32 * 32 + row % 8 / 2 * RUN + row % 32 / 8 * 2 + row % 2;
}

static __device__ __noinline__ void store_one_by_one(const Product &product, TileWork work, int row,
                                                     int output, Packed<float, RUN> values) {
    for (int i = 0; i < RUN; i++) store_output<bf16>(product, work, row, output + i, values.at[i]);
}

__device__ __forceinline__ void store_run(const Product &product, const TileWork &work, int row,
                                          int output, const Packed<float, RUN> &values) {
    if (row >= work.rows) return;
    bf16 *to = (bf16 *)product.output.data + output_index(product, work, row, output);
    if (product.fp32_output || product.accumulate || output + RUN > product.outputs ||
        (uintptr_t)to % VECTOR_BYTES != 0) {
        return store_one_by_one(product, work, row, output, values);
    }
    const float *v = values.at;
    *(uint4 *)to = {pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3]), pack_bf16(v[4], v[5]),
                    pack_bf16(v[6], v[7])};
}

// Stores the `run`-th run of this lane's upper or lower row.
__device__ __forceinline__ void store_lane_run(const Product &product, const TileWork &work,
                                               int run, bool lower,
                                               const Packed<float, RUN> &values) {
    int lane = threadIdx.x % WARP, row = threadIdx.x / WARP * 16 + 8 * lower + lane / 4;
    store_run(product, work, row, work.first_output + (4 * run + lane % 4) * RUN, values);
}

// A gated tile has its gates in the first half of the slices.
template <bool GATED, int PANELS>
__device__ __forceinline__ void store_sums(const float (&sums)[PANELS][PANEL_SLICES][4],
                                           const Product &product, const TileWork &work) {
    constexpr int slices = PANELS * PANEL_SLICES / (GATED ? 2 : 1);
    auto sum = [&](int slice, int i) {
        return sums[slice / PANEL_SLICES][slice % PANEL_SLICES][i];
    };
#pragma unroll
    for (int first = 0; first < slices; first += RUN_SLICES) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            Packed<float, RUN> values;
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                int slice = first + i / 2, at = 2 * half + i % 2;
                values.at[i] = sum(slice, at);
                if constexpr (GATED)
                    values.at[i] = gated_value(values.at[i], sum(slices + slice, at));
            }
            store_lane_run(product, work, first / RUN_SLICES, half, values);
        }
    }
}
