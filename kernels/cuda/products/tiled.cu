// A product of many rows a matrix. A block stages tiles of inputs and weights in shared memory,
// several stages ahead; each of its warpgroups takes 64 rows, and rests if the group has none.
#include "kernels/cuda/products/grid.cuh"
#include "kernels/cuda/products/tile_mma.cuh"

#include <type_traits>

namespace {

constexpr int PIECES = TILE_ROW_BYTES / VECTOR_BYTES, PIECE_COLUMNS = STAGE_COLUMNS / PIECES;
constexpr int RUN = 8,
              RUN_SLICES = RUN / 2; // a lane's adjacent outputs, and the slices they are in

template <int WARPGROUPS_, int PANELS_, int STAGES_, int RESIDENT_> struct Tiling {
    static constexpr int PANELS = PANELS_, STAGES = STAGES_, RESIDENT = RESIDENT_;
    static constexpr int THREADS = WARPGROUPS_ * WARPGROUP;
    static constexpr int INPUT_ROWS = WARPGROUPS_ * WARPGROUP_ROWS,
                         WEIGHT_ROWS = PANELS * PANEL_ROWS;
    static constexpr int WEIGHTS_OFFSET = INPUT_ROWS * TILE_ROW_BYTES;
    static constexpr int STAGE_BYTES = WEIGHTS_OFFSET + WEIGHT_ROWS * TILE_ROW_BYTES;
    static constexpr size_t SHARED_BYTES = STAGES * STAGE_BYTES + TILE_ALIGNMENT;
};

using Small = Tiling<1, 1, 4, 2>;
using Medium = Tiling<2, 1, 3, 2>;
using Large = Tiling<3, 2, 4, 1>;

// The tensor cores give a lane 2 of every 8 tile rows. Loading the weights in this order turns
// those of 4 slices into 8 adjacent outputs.
__device__ __forceinline__ int output_of_tile_row(int row) {
    return row / 32 * 32 + row % 8 / 2 * RUN + row % 32 / 8 * 2 + row % 2;
}

// A thread copies the same piece of several rows. FP8 lands in the first half of its piece, where
// the same thread later expands it.
template <typename Tiles, typename W> struct Loader {
    static constexpr bool QUANTISED = std::is_same_v<W, fp8>;
    static constexpr int PASS_ROWS = Tiles::THREADS / PIECES,
                         PASS_BYTES = PASS_ROWS * TILE_ROW_BYTES;
    static constexpr int INPUT_PASSES = Tiles::INPUT_ROWS / PASS_ROWS;
    static constexpr int WEIGHT_PASSES = (Tiles::WEIGHT_ROWS + PASS_ROWS - 1) / PASS_ROWS;

    const Weight &weight;
    const int first_row = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
    const bf16 *inputs[INPUT_PASSES]; // null past the group's end: those sums are never stored
    int weight_rows[WEIGHT_PASSES];
    float scales[WEIGHT_PASSES]; // FP8: for the next stage to finish

    __device__ Loader(const Product &product, const BlockWork &work, int block_outputs)
        : weight(product.weight) {
#pragma unroll
        for (int pass = 0; pass < INPUT_PASSES; pass++) {
            int row = first_row + pass * PASS_ROWS;
            inputs[pass] = row < work.rows ? input_row<bf16>(product, work, row) : nullptr;
        }
#pragma unroll
        for (int pass = 0; pass < WEIGHT_PASSES; pass++) {
            int place = output_of_tile_row(first_row + pass * PASS_ROWS);
            bool up = place >= block_outputs;
            int output = work.first_output + (up ? place - block_outputs : place);
            weight_rows[pass] = (int)weight_row(product, work, output, up);
        }
    }

    __device__ bool has_weight_row(int pass) const {
        return (pass + 1) * PASS_ROWS <= Tiles::WEIGHT_ROWS ||
               first_row + pass * PASS_ROWS < Tiles::WEIGHT_ROWS;
    }

    static __device__ void copy_weights(uint32_t to, const W *from, bool valid) {
        if constexpr (QUANTISED) {
            asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], 8, %2;" ::"r"(to),
                         "l"(from), "r"(valid ? 8 : 0)
                         : "memory");
        } else {
            asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to),
                         "l"(from), "r"(valid ? 16 : 0)
                         : "memory");
        }
    }

    // Past the last step it commits an empty group, to keep the count.
    __device__ void start(char *stage, int step) const {
        if (step * STAGE_COLUMNS < weight.columns) {
            int column = step * STAGE_COLUMNS + piece * PIECE_COLUMNS;
            bool valid = column < weight.columns;
            if (!valid) column = 0;
            uint32_t to = shared_address(stage) + tile_offset(first_row, piece);
#pragma unroll
            for (int pass = 0; pass < WEIGHT_PASSES; pass++) {
                if (!has_weight_row(pass)) continue;
                const W *row = (const W *)weight.data + (int64_t)weight_rows[pass] * weight.columns;
                copy_weights(to + Tiles::WEIGHTS_OFFSET + pass * PASS_BYTES, row + column, valid);
            }
#pragma unroll
            for (int pass = 0; pass < INPUT_PASSES; pass++) {
                if (inputs[pass]) copy_async(to + pass * PASS_BYTES, inputs[pass] + column, valid);
            }
        }
        commit_copies();
    }

    __device__ void load_scales(int step) {
        int column = step * STAGE_COLUMNS;
        if (column % FP8_BLOCK != 0 || column >= weight.columns) return;
#pragma unroll
        for (int pass = 0; QUANTISED && pass < WEIGHT_PASSES; pass++) {
            scales[pass] = scales_of_row(weight, weight_rows[pass])[column / FP8_BLOCK];
        }
    }

    __device__ void finish(char *stage) const {
        wait_for_copies<Tiles::STAGES - 2>();
        char *mine = stage + Tiles::WEIGHTS_OFFSET + tile_offset(first_row, piece);
#pragma unroll
        for (int pass = 0; QUANTISED && pass < WEIGHT_PASSES; pass++) {
            uint4 *at = (uint4 *)(mine + pass * PASS_BYTES);
            if (has_weight_row(pass)) *at = expand_fp8({at->x, at->y}, scales[pass]);
        }
        publish_tile();
    }
};

__device__ __noinline__ void store_one_by_one(const Product &product, BlockWork work, int row,
                                              int output, Packed<float, RUN> values) {
    for (int i = 0; i < RUN; i++) store_output<bf16>(product, work, row, output + i, values.at[i]);
}

__device__ __forceinline__ void store_run(const Product &product, const BlockWork &work, int row,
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

// A gated tile has its gates in the first half of the slices.
template <bool GATED, int PANELS>
__device__ __forceinline__ void store_sums(const float (&sums)[PANELS][PANEL_SLICES][4],
                                           const Product &product, const BlockWork &work) {
    constexpr int slices = PANELS * PANEL_SLICES / (GATED ? 2 : 1);
    auto sum = [&](int slice, int i) {
        return sums[slice / PANEL_SLICES][slice % PANEL_SLICES][i];
    };
    int lane = threadIdx.x % WARP, first_row = threadIdx.x / WARP * 16 + lane / 4;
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
            store_run(product, work, first_row + 8 * half,
                      work.first_output + 8 * first + lane % 4 * RUN, values);
        }
    }
}

template <typename Tiles, typename W>
__global__ void __launch_bounds__(Tiles::THREADS, Tiles::RESIDENT)
    tiled_product(const __grid_constant__ ProductGrid grid) {
    extern __shared__ char shared[];
    const ProductGrid::Part &part = part_of_block(grid);
    const Product &product = part.product;
    BlockWork work = begin_block<W>(grid, part);
    if (work.rows == 0) return;

    char *stages = shared + -shared_address(shared) % TILE_ALIGNMENT;
    auto stage = [&](unsigned step) { return stages + step % Tiles::STAGES * Tiles::STAGE_BYTES; };
    Loader<Tiles, W> loader(product, work, part.block_outputs);
    wait_for_earlier_kernels();
    loader.load_scales(0);
    for (int step = 0; step < Tiles::STAGES - 1; step++) loader.start(stage(step), step);

    // Through a shuffle, so that the compiler knows it is the same for the whole warp.
    int first_row = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP * WARPGROUP_ROWS, 0);
    bool resting = first_row >= work.rows;
    float sums[Tiles::PANELS][PANEL_SLICES][4] = {};
    for (int step = 0; step * STAGE_COLUMNS < product.weight.columns; step++) {
        loader.finish(stage(step));
        __syncthreads();
        loader.load_scales(step + 1);
        int ahead = step + Tiles::STAGES - 1;
        auto refill = [&] { loader.start(stage(ahead), ahead); };
        uint32_t tiles = shared_address(stage(step));
        if (resting) {
            refill();
        } else {
            multiply_stage(sums, tiles + first_row * TILE_ROW_BYTES, tiles + Tiles::WEIGHTS_OFFSET,
                           refill);
        }
    }
    if (resting) return;
    if (product.gated) {
        store_sums<true>(sums, product, work);
    } else {
        store_sums<false>(sums, product, work);
    }
}

template <typename Tiles> void run(CudaDevice *device, const ProductList &products) {
    ProductGrid grid = plan_grid(device, products, Tiles::INPUT_ROWS, [](const Product &product) {
        return Tiles::WEIGHT_ROWS / (product.gated ? 2 : 1);
    });
    bool quantised = products.at[0].weight.type == DTYPE_FP8;
    launch(device, "tiled_product",
           quantised ? tiled_product<Tiles, fp8> : tiled_product<Tiles, bf16>,
           {grid.blocks, Tiles::THREADS, Tiles::SHARED_BYTES}, grid);
}

template <typename Tiles> ProductKernel kernel_of() {
    return {Tiles::INPUT_ROWS, run<Tiles>};
}

constexpr int MOST_ROWS_FOR_SMALL = 4;
constexpr int MOST_ROWS_FOR_MEDIUM = 96;

} // namespace

// Experts' shares vary, so a tiling is chosen with room above the expected `rows`.
ProductKernel tiled_kernel(const CudaDevice *device, int rows) {
    if (rows <= MOST_ROWS_FOR_SMALL) return kernel_of<Small>();
    if (rows <= MOST_ROWS_FOR_MEDIUM || Large::SHARED_BYTES > device->shared_memory_limit) {
        return kernel_of<Medium>();
    }
    return kernel_of<Large>();
}
