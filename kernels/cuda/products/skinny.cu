// A product of a few rows, at the speed of reading its weights. They go straight from memory into
// the tensor cores' 16-row operand, and the input rows are its 8-column one. A sum does not care
// about order, so each lane feeds in 8 adjacent columns of both, and every load is a vector.
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/products/grid.cuh"
#include "kernels/cuda/rope.cuh"

namespace {

constexpr int WARPS = 8;
static_assert(WARPS * WARP == ROPE_THREADS, "a launch may have blocks of both kinds");
constexpr int MMA_ROWS = 8, LANE_COLUMNS = 8, STEP_COLUMNS = 4 * LANE_COLUMNS;
constexpr int STEPS = 4, CHUNK_COLUMNS = STEPS * STEP_COLUMNS; // loaded before any is used

// A warp's chunks of a short row can all be in registers before the earlier kernels end.
constexpr int ANY_CHUNKS = 0, MOST_HELD_CHUNKS = 2;

// Blocks on a multiprocessor.
template <int TILES, int CHUNKS>
constexpr int RESIDENT = TILES > 1 || CHUNKS > 1 ? 2
                         : CHUNKS == 1           ? 4
                                                 : 3;

// Over a whole launch. With FP8 or INT4 a warp has less to read, and so more start-up cost to
// repay.
constexpr int WANTED_WARPS_PER_PROCESSOR = 64, WANTED_SCALED_WARPS_PER_PROCESSOR = 32;

// A lane holds two weight rows: two outputs, or one's gate and up.
__host__ __device__ int warp_outputs(const Product &product) {
    return product.gated ? MMA_ROWS : 2 * MMA_ROWS;
}

// How many warps share out the columns of the same outputs.
__host__ __device__ int splits_of(const ProductGrid::Part &part) {
    return WARPS * warp_outputs(part.product) / part.block_outputs;
}

__device__ __forceinline__ uint64_t evict_first_policy() {
    uint64_t policy;
    asm volatile("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

// Weights are read once, so they leave L1 to the inputs, and L2 to activations and code.
__device__ __forceinline__ uint4 load_once(const void *from, bool valid, uint64_t policy) {
    uint4 to = {};
    if (!valid) return to;
    asm volatile(
        "ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
        : "l"(from), "l"(policy));
    return to;
}

// Hides how a global address was made. The compiler would otherwise keep a pointer for each load of
// the loop, and run out of registers.
template <typename T> __device__ __forceinline__ const T *whole(const T *address) {
    size_t bits = __cvta_generic_to_global(address);
    asm("" : "+l"(bits));
    return (const T *)__cvta_global_to_generic(bits);
}

// A lane's share of one chunk of a weight row.
template <typename W> struct WeightRow {
    static constexpr int STEP_WORDS = bytes_of<W>(LANE_COLUMNS) / sizeof(uint32_t);
    static constexpr int LOAD_STEPS = VECTOR_BYTES / bytes_of<W>(LANE_COLUMNS); // fed by one load
    static_assert(W::BLOCK % CHUNK_COLUMNS == 0 || W::BLOCK == LOAD_STEPS * LANE_COLUMNS,
                  "a share has one scale");

    const char *data;
    const typename W::Scale *scales;
    uint4 loaded[STEPS / LOAD_STEPS];
    typename W::Scale scale = {};

    __device__ WeightRow(const Weight &weight, int64_t row)
        : data((const char *)weight.data + row * bytes_of<W>(weight.columns)),
          scales(scales_of_row<W>(weight, row)) {}

    static __device__ int first_column(int start) {
        return start + threadIdx.x % 4 * LOAD_STEPS * LANE_COLUMNS;
    }

    // Of a step's columns from that one.
    static __device__ int offset_of(int step) {
        return (step - step % LOAD_STEPS) * STEP_COLUMNS + step % LOAD_STEPS * LANE_COLUMNS;
    }

    __device__ __forceinline__ void load(int start, int columns, uint64_t policy) {
        int first = first_column(start);
        if constexpr (W::BLOCK > 0)
            scale = first < columns ? scales[(unsigned)first / W::BLOCK] : typename W::Scale{};
        const char *from = whole(data + (unsigned)first * W::BITS / 8);
#pragma unroll
        for (int step = 0; step < STEPS; step += LOAD_STEPS) {
            int offset = offset_of(step);
            loaded[step / LOAD_STEPS] =
                load_once(from + bytes_of<W>(offset), offset < columns - first, policy);
        }
    }

    __device__ __forceinline__ void prefetch(int start, int columns) const {
        int column = start + threadIdx.x % 4 * STEP_COLUMNS;
        if (column < columns) prefetch_to_l2(data + (unsigned)column * W::BITS / 8);
    }

    __device__ __forceinline__ uint4 values(int step) const {
        uint4 bits = loaded[step / LOAD_STEPS];
        const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
        return W::expand(words + step % LOAD_STEPS * STEP_WORDS, scale);
    }
};

// A lane's share of one chunk of columns: of its two weight rows, and of an input row in each tile.
template <typename W, int TILES> struct ColumnChunk {
    const uint64_t policy = evict_first_policy();
    WeightRow<W> upper, lower;
    const bf16 *inputs[TILES];
    uint4 loaded[TILES][STEPS];

    __device__ ColumnChunk(const Product &product, const TileWork &work, int output)
        : upper(product.weight, weight_row(product, work, output, false)),
          lower(product.weight,
                weight_row(product, work, product.gated ? output : output + MMA_ROWS, true)) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            // Rows past the group's end repeat its last; their sums are never stored.
            int row = min(tile * MMA_ROWS + (int)threadIdx.x % WARP / 4, work.rows - 1);
            inputs[tile] = input_row<bf16>(product, work, row);
        }
    }

    // Columns past the end give zeros.
    __device__ __forceinline__ void load_weights(int start, int columns) {
        upper.load(start, columns, policy);
        lower.load(start, columns, policy);
    }

    __device__ __forceinline__ void load_inputs(int start, int columns) {
        int first = WeightRow<W>::first_column(start);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const bf16 *from = whole(inputs[tile] + first);
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                int offset = WeightRow<W>::offset_of(step);
                loaded[tile][step] =
                    offset < columns - first ? *(const uint4 *)(from + offset) : uint4{};
            }
        }
    }

    __device__ __forceinline__ void add_to(float (&sums)[TILES][4]) const {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            uint4 a = upper.values(step), b = lower.values(step);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                uint4 x = loaded[tile][step];
                mma_bf16(sums[tile], {a.x, b.x, a.y, b.y}, x.x, x.y);
                mma_bf16(sums[tile], {a.z, b.z, a.w, b.w}, x.z, x.w);
            }
        }
    }
};

// `sum` is a tensor-core result: outputs `output` and 8 on (or its gate and up), of two rows.
__device__ void store_tile(const Product &product, const TileWork &work, int tile, int output,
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

// Over the chunks that begin at `start`, and every `apart` columns after it.
template <int CHUNKS, typename W, int TILES>
__device__ __forceinline__ void add_held_chunks(float (&sums)[TILES][4],
                                                ColumnChunk<W, TILES> first, int start, int apart,
                                                int columns) {
    ColumnChunk<W, TILES> chunks[MOST_HELD_CHUNKS] = {first, first};
#pragma unroll
    for (int i = 0; i < CHUNKS; i++) chunks[i].load_weights(start + i * apart, columns);
    wait_for_earlier_kernels();
#pragma unroll
    for (int i = 0; i < CHUNKS; i++) chunks[i].load_inputs(start + i * apart, columns);
#pragma unroll
    for (int i = 0; i < CHUNKS; i++) chunks[i].add_to(sums);
}

// With `prefetches`, the rest of the weights come to L2 during the wait for earlier kernels.
template <typename W, int TILES>
__device__ __forceinline__ void add_chunks_in_turn(float (&sums)[TILES][4],
                                                   ColumnChunk<W, TILES> chunk, int start,
                                                   int apart, int columns, bool prefetches) {
    chunk.load_weights(start, columns);
#pragma unroll 1
    for (int later = start + apart; prefetches && later < columns; later += apart) {
        chunk.upper.prefetch(later, columns);
        chunk.lower.prefetch(later, columns);
    }
    wait_for_earlier_kernels();
    chunk.load_inputs(start, columns);
    // Loading across the loop's edge keeps the compiler from putting a wait between two loads.
#pragma unroll 1
    while (start < columns) {
        chunk.add_to(sums);
        start += apart;
        chunk.load_weights(start, columns);
        chunk.load_inputs(start, columns);
    }
}

template <typename W, int TILES, int CHUNKS>
__device__ __forceinline__ void multiply_block(const ProductGrid &grid) {
    let_next_kernel_start();
    __shared__ float4 partial[WARPS][TILES][WARP];
    const ProductGrid::Part &part = part_of_block(grid);
    const Product &product = part.product;
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, width = warp_outputs(product);
    int splits = splits_of(part), split = warp % splits;
    int output = warp / splits * width + lane / 4, columns = product.weight.columns;
    TileWork work = find_work(part);
    if (work.rows == 0) return;
    output += work.first_output;
    ColumnChunk<W, TILES> chunk(product, work, output);
    int start = split * CHUNK_COLUMNS, apart = splits * CHUNK_COLUMNS;
    float sums[TILES][4] = {};
    if constexpr (CHUNKS == ANY_CHUNKS) {
        add_chunks_in_turn(sums, chunk, start, apart, columns, !product.groups && work.index == 0);
    } else {
        add_held_chunks<CHUNKS>(sums, chunk, start, apart, columns);
    }

#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        partial[warp][tile][lane] = {sums[tile][0], sums[tile][1], sums[tile][2], sums[tile][3]};
    }
    __syncthreads();
#pragma unroll 1
    for (int tile = split; tile < TILES; tile += splits) {
        float4 sum = {};
#pragma unroll
        for (int other = 0; other < WARPS; other++) {
            float4 more = other < splits ? partial[warp - split + other][tile][lane] : float4{};
            sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
        }
        store_tile(product, work, tile, output, sum);
    }
}

template <typename W, int TILES, int CHUNKS>
__global__ void __launch_bounds__(WARPS *WARP, RESIDENT<TILES, CHUNKS>)
    skinny_product(const __grid_constant__ ProductGrid grid) {
    multiply_block<W, TILES, CHUNKS>(grid);
}

// The blocks after the product's take the rotations and the cache write.
template <int TILES, int CHUNKS>
__global__ void __launch_bounds__(WARPS *WARP, RESIDENT<TILES, CHUNKS>)
    product_and_rope(const __grid_constant__ ProductGrid grid,
                     const __grid_constant__ RopeCall rope) {
    int spare = (int)blockIdx.x - grid.blocks;
    if (spare < 0) return multiply_block<Bf16Weights, TILES, CHUNKS>(grid);
    rope_block<bf16>(rope, spare);
}

// The warps of a block share out a tile's columns until the card has enough to do.
int column_splits(const CudaDevice *device, const Product &product, int group_rows) {
    int groups = product.groups ? product.group_count : divide_up(product.rows, group_rows);
    int64_t warps =
        (int64_t)groups * product.heads * divide_up(product.outputs, warp_outputs(product));
    int chunks = divide_up(product.weight.columns, CHUNK_COLUMNS), splits = 1;
    int wanted =
        product.weight.scales ? WANTED_SCALED_WARPS_PER_PROCESSOR : WANTED_WARPS_PER_PROCESSOR;
    while (splits < WARPS && splits < chunks && warps * splits < wanted * device->info.processors) {
        splits *= 2;
    }
    // Unequal shares would leave warps idle.
    while (splits > 1 && product.groups && chunks % splits != 0 && chunks < 2 * splits) splits /= 2;
    return splits;
}

ProductGrid plan_blocks(const CudaDevice *device, const ProductList &products, int group_rows) {
    return plan_grid(products, group_rows, [&](const Product &product) {
        return WARPS / column_splits(device, product, group_rows) * warp_outputs(product);
    });
}

// Two chunks take so many registers that the next kernels could not start beside a large grid.
int held_chunks(const CudaDevice *device, const ProductList &products, const ProductGrid &grid) {
    const ProductGrid::Part &part = grid.parts[0];
    if (products.count > 1 || part.product.groups) return ANY_CHUNKS;
    int chunks = divide_up(part.product.weight.columns, splits_of(part) * CHUNK_COLUMNS);
    int most = 2 * grid.blocks <= 3 * device->info.processors ? MOST_HELD_CHUNKS : 1;
    return chunks <= most ? chunks : ANY_CHUNKS;
}

template <int TILES> void run(CudaDevice *device, const ProductList &products, int group_rows) {
    ProductGrid grid = plan_blocks(device, products, group_rows);
    int held = TILES == 1 ? held_chunks(device, products, grid) : ANY_CHUNKS;
    auto kernel = with_format(products.at[0].weight.type, [&](auto format) {
        using W = decltype(format);
        return held == 1   ? skinny_product<W, 1, 1>
               : held == 2 ? skinny_product<W, 1, 2>
                           : skinny_product<W, TILES, ANY_CHUNKS>;
    });
    launch(device, "skinny_product", kernel, {grid.blocks, WARPS * WARP}, grid);
}

} // namespace

ProductKernel skinny_kernel(int rows) {
    if (rows <= MMA_ROWS) return {MMA_ROWS, run<1>};
    if (rows <= 2 * MMA_ROWS) return {2 * MMA_ROWS, run<2>};
    return {4 * MMA_ROWS, run<4>};
}

void skinny_product_and_rope(CudaDevice *device, const Product &product, int group_rows,
                             const RopeAndCacheArgs &rope) {
    ProductList products = {{product}, 1};
    ProductGrid grid = plan_blocks(device, products, group_rows);
    auto kernel = group_rows == 4 * MMA_ROWS                 ? product_and_rope<4, ANY_CHUNKS>
                  : group_rows == 2 * MMA_ROWS               ? product_and_rope<2, ANY_CHUNKS>
                  : held_chunks(device, products, grid) == 1 ? product_and_rope<1, 1>
                                                             : product_and_rope<1, ANY_CHUNKS>;
    launch(device, "skinny_product_and_rope", kernel,
           {grid.blocks + rope.rows.count * rope_blocks_per_row(rope), WARPS * WARP}, grid,
           RopeCall{rope, CodeMaker(device)});
}
