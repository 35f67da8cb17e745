// A product of many rows a matrix. A block stages tiles of inputs and weights in shared memory,
// several stages ahead; each of its warpgroups takes 64 rows, and rests if the group has none.
#include "kernels/cuda/products/tile_loader.cuh"

namespace {

using Small = TileShape<64, 1, 3, 3>;
using Medium = TileShape<128, 1, 3, 2>;

template <typename Tiles, typename W>
__global__ void __launch_bounds__(Tiles::THREADS, Tiles::RESIDENT)
    tiled_product(const __grid_constant__ ProductGrid grid) {
    extern __shared__ char shared[];
    const ProductGrid::Part &part = part_of_block(grid);
    const Product &product = part.product;
    take_turn();
    TileWork work = find_work(part);
    if (work.rows == 0) return;

    char *stages = shared + -shared_address(shared) % TILE_ALIGNMENT;
    auto stage = [&](unsigned step) { return stages + step % Tiles::STAGES * Tiles::STAGE_BYTES; };
    TileLoader<Tiles, W> loader(product, work, part.block_outputs);
    int steps = divide_up(product.weight.columns, STAGE_COLUMNS);
    for (int step = 0; step < Tiles::STAGES; step++) loader.clear_unused_inputs(stage(step));
    loader.load_scales(0);
    // Every step commits a group of copies, even an empty one, so that they can be counted.
    auto fill = [&](int step) {
        if (step < steps) {
            loader.start_weights(stage(step), step);
            loader.start_inputs(stage(step), step);
        }
        commit_copies();
    };
    for (int step = 0; step < Tiles::STAGES - 1; step++) fill(step);

    // Through a shuffle, so that the compiler knows it is the same for the whole warp.
    int first_row = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP * WARPGROUP_ROWS, 0);
    bool resting = first_row >= work.rows;
    float sums[Tiles::PANELS][PANEL_SLICES][4] = {};
    for (int step = 0; step < steps; step++) {
        loader.finish(stage(step));
        __syncthreads();
        loader.load_scales(step + 1);
        fill(step + Tiles::STAGES - 1);
        uint32_t tiles = shared_address(stage(step));
        if (!resting)
            multiply_stage(sums, tiles + first_row * TILE_ROW_BYTES, tiles + Tiles::WEIGHTS_OFFSET);
    }
    if (product.gated) {
        store_sums<true>(sums, product, work);
    } else {
        store_sums<false>(sums, product, work);
    }
}

template <typename Tiles> void run(CudaDevice *device, const ProductList &products, int) {
    ProductGrid grid = plan_grid(products, Tiles::INPUT_ROWS, [](const Product &product) {
        return Tiles::WEIGHT_ROWS / (product.gated ? 2 : 1);
    });
    auto kernel = with_format(products.at[0].weight.type,
                              [](auto format) { return tiled_product<Tiles, decltype(format)>; });
    launch(device, "tiled_product", kernel, {grid.blocks, Tiles::THREADS, Tiles::SHARED_BYTES},
           grid);
}

template <typename Tiles> ProductKernel kernel_of() {
    return {Tiles::INPUT_ROWS, run<Tiles>};
}

constexpr int MOST_ROWS_FOR_SMALL = 32;

} // namespace

// Experts' shares vary, so a tiling is chosen with room above the expected `rows`.
ProductKernel tiled_kernel(int rows) {
    return rows <= MOST_ROWS_FOR_SMALL ? kernel_of<Small>() : kernel_of<Medium>();
}
