// A product of a few rows, at the speed of reading its weights. They go straight from memory into
// the tensor cores' 16-row operand, and the input rows are its 8-column one. A sum does not care
// about order, so each lane feeds in 8 adjacent columns of both, and every load is a vector.
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/products/grid.cuh"

namespace {

constexpr int WARPS = 8;
constexpr int MMA_ROWS = 8, LANE_COLUMNS = 8, STEP_COLUMNS = 4 * LANE_COLUMNS;
constexpr int STEPS = 4, CHUNK_COLUMNS = STEPS * STEP_COLUMNS; // loaded before any is used
static_assert(CHUNK_COLUMNS == FP8_BLOCK, "a chunk has one scale");

constexpr int WANTED_WARPS_PER_PROCESSOR = 256;
constexpr int PREFETCH_PERCENT_OF_L2 = 40;

// A lane holds two weight rows: two outputs, or one's gate and up.
__host__ __device__ int warp_outputs(const Product &product) {
    return product.gated ? MMA_ROWS : 2 * MMA_ROWS;
}

// Weights are read once, so they leave L1 to the inputs.
template <typename W> struct WeightRow;

template <> struct WeightRow<bf16> {
    const bf16 *data;
    uint4 loaded[STEPS];

    __device__ WeightRow(const Weight &weight, int64_t row)
        : data((const bf16 *)weight.data + row * weight.columns) {}

    __device__ void load(int step, int column, bool valid) {
        uint4 &to = loaded[step] = {};
        if (!valid) return;
        asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                     : "l"(data + column));
    }

    __device__ uint4 values(int step) const {
        return loaded[step];
    }
};

template <> struct WeightRow<fp8> {
    const fp8 *data;
    const float *scales;
    uint2 loaded[STEPS];
    float scale;

    __device__ WeightRow(const Weight &weight, int64_t row)
        : data((const fp8 *)weight.data + row * weight.columns),
          scales(scales_of_row(weight, row)) {}

    __device__ void load(int step, int column, bool valid) {
        uint2 &to = loaded[step] = {};
        if (step == 0) scale = scales[column / FP8_BLOCK];
        if (!valid) return;
        asm volatile("ld.global.L2::256B.v2.u32 {%0, %1}, [%2];"
                     : "=r"(to.x), "=r"(to.y)
                     : "l"(data + column));
    }

    __device__ uint4 values(int step) const {
        return expand_fp8(loaded[step], scale);
    }
};

// Asks L2 for the block's weights while earlier kernels still run.
template <typename W> __device__ void prefetch_weights(const ProductGrid::Part &part) {
#if __CUDA_ARCH__ >= 900
    const Product &product = part.product;
    BlockWork work = find_work(part);
    int output = work.first_output + threadIdx.x % part.block_outputs;
    int factor = threadIdx.x / part.block_outputs, columns = product.weight.columns;
    if (work.first_row > 0 || output >= product.outputs || factor > product.gated) return;
    const W *row =
        (const W *)product.weight.data + weight_row(product, work, output, factor) * columns;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(row),
                 "r"(columns * (int)sizeof(W)));
#endif
}

// A warp's 16 weight rows times TILES × 8 input rows, over every `splits`-th chunk of columns.
template <typename W, int TILES>
__device__ __forceinline__ void accumulate(float (&sums)[TILES][4], const Product &product,
                                           const BlockWork &work, int output, int split,
                                           int splits) {
    int lane = threadIdx.x % WARP, columns = product.weight.columns;
    int second_output = product.gated ? output : output + MMA_ROWS;
    WeightRow<W> upper(product.weight, weight_row(product, work, output, false));
    WeightRow<W> lower(product.weight, weight_row(product, work, second_output, true));
    const bf16 *inputs[TILES];
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        int row = tile * MMA_ROWS + lane / 4;
        inputs[tile] = row < work.rows ? input_row<bf16>(product, work, row) : nullptr;
    }
    for (int chunk = split * CHUNK_COLUMNS; chunk < columns; chunk += splits * CHUNK_COLUMNS) {
        int first = chunk + lane % 4 * LANE_COLUMNS;
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            int column = first + step * STEP_COLUMNS;
            upper.load(step, column, column < columns);
            lower.load(step, column, column < columns);
        }
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            int column = first + step * STEP_COLUMNS;
            uint4 a = upper.values(step), b = lower.values(step);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                uint4 x = {};
                if (inputs[tile] && column < columns) x = *(const uint4 *)(inputs[tile] + column);
                mma_bf16(sums[tile], {a.x, b.x, a.y, b.y}, x.x, x.y);
                mma_bf16(sums[tile], {a.z, b.z, a.w, b.w}, x.z, x.w);
            }
        }
    }
}

// `sum` is a tensor-core result: outputs `output` and 8 on (or its gate and up), of two rows.
__device__ void store_tile(const Product &product, const BlockWork &work, int tile, int output,
                           float4 sum) {
    int row = tile * MMA_ROWS + threadIdx.x % 4 * 2;
    if (product.gated) {
        sum = {gated_value(sum.x, sum.z), gated_value(sum.y, sum.w)};
    } else {
        store_output<bf16>(product, work, row, output + MMA_ROWS, sum.z);
        store_output<bf16>(product, work, row + 1, output + MMA_ROWS, sum.w);
    }
    store_output<bf16>(product, work, row, output, sum.x);
    store_output<bf16>(product, work, row + 1, output, sum.y);
}

template <typename W, int TILES>
__global__ void __launch_bounds__(WARPS *WARP, TILES == 1   ? 4
                                               : TILES == 2 ? 3
                                                            : 2)
    skinny_product(const __grid_constant__ ProductGrid grid, int prefetching_blocks) {
    __shared__ float4 partial[WARPS][TILES][WARP];
    let_next_kernel_start();
    const ProductGrid::Part &part = part_of_block(grid);
    const Product &product = part.product;
    if ((int)blockIdx.x < prefetching_blocks) prefetch_weights<W>(part);
    wait_for_earlier_kernels();
    BlockWork work = find_work(part);
    if (work.rows == 0) return;

    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, width = warp_outputs(product);
    int splits = WARPS * width / part.block_outputs, split = warp % splits;
    int output = work.first_output + warp / splits * width + lane / 4;
    float sums[TILES][4] = {};
    accumulate<W>(sums, product, work, output, split, splits);

#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        partial[warp][tile][lane] = {sums[tile][0], sums[tile][1], sums[tile][2], sums[tile][3]};
    }
    __syncthreads();
    for (int tile = split; tile < TILES; tile += splits) {
        float4 sum = {};
        for (int other = warp - split; other < warp - split + splits; other++) {
            float4 more = partial[other][tile][lane];
            sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
        }
        store_tile(product, work, tile, output, sum);
    }
}

// The warps of a block share out a tile's columns until the card has enough to do.
int column_splits(const CudaDevice *device, const Product &product, int group_rows) {
    int groups = product.groups ? product.group_count : divide_up(product.rows, group_rows);
    int64_t warps =
        (int64_t)groups * product.heads * divide_up(product.outputs, warp_outputs(product));
    int chunks = divide_up(product.weight.columns, CHUNK_COLUMNS), splits = 1;
    while (splits < WARPS && splits < chunks &&
           warps * splits < WANTED_WARPS_PER_PROCESSOR * device->info.processors) {
        splits *= 2;
    }
    // Unequal shares would leave warps idle.
    while (splits > 1 && product.groups && chunks % splits != 0 && chunks < 2 * splits) splits /= 2;
    return splits;
}

// Only weights that are known before the routing can be fetched early.
int prefetching_blocks(const CudaDevice *device, const ProductGrid &grid) {
    const ProductGrid::Part &part = grid.parts[0];
    const Weight &weight = part.product.weight;
    if (part.product.groups || !device->overlap_launches) return 0;
    size_t tile_bytes = dtype_size(weight.type) * weight.columns * part.block_outputs *
                        (part.product.gated ? 2 : 1);
    int tiles = device->info.cache_bytes / 100 * PREFETCH_PERCENT_OF_L2 / tile_bytes;
    return min_int(tiles * part.groups, grid.parts[1].first_block);
}

template <int TILES> void run(CudaDevice *device, const ProductList &products) {
    constexpr int group_rows = TILES * MMA_ROWS;
    ProductGrid grid = plan_grid(products, group_rows, [&](const Product &product) {
        return WARPS / column_splits(device, product, group_rows) * warp_outputs(product);
    });
    bool quantised = products.at[0].weight.type == DTYPE_FP8;
    launch(device, "skinny_product",
           quantised ? skinny_product<fp8, TILES> : skinny_product<bf16, TILES>,
           {grid.blocks, WARPS * WARP}, grid, prefetching_blocks(device, grid));
}

} // namespace

ProductKernel skinny_kernel(int rows) {
    if (rows <= MMA_ROWS) return {MMA_ROWS, run<1>};
    if (rows <= 2 * MMA_ROWS) return {2 * MMA_ROWS, run<2>};
    return {4 * MMA_ROWS, run<4>};
}
