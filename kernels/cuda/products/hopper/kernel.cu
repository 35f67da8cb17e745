// Hopper's product kernel: persistent blocks, whose loading warps keep a ring of stages full across
// tiles and products. The weights are the tensor cores' 64-row operand, so that few input rows
// waste nothing. See plan.cuh for the words.
#include "kernels/cuda/products/hopper/loaders.cuh"
#include "kernels/cuda/products/hopper/progress.cuh"
#include "kernels/cuda/products/hopper/splits.cuh"
#include "kernels/cuda/products/hopper/stage.cuh"

namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Returns false if it has left the tile's results to another block. `item` is in shared memory, so
// that it takes no registers from the sums.
template <int ROWS, typename Layout>
__device__ __forceinline__ bool multiply_tile(StageRing<Layout> &ring, const ProductPlan &plan,
                                              const Item &item, int tile, int warpgroup) {
    int rows = uniform(item.output.rows);
    if constexpr (Layout::PANELS > 1 && ROWS > ROW_STEP) { // a short group takes less arithmetic
        if (rows <= ROWS - ROW_STEP) {
            return multiply_tile<ROWS - ROW_STEP>(ring, plan, item, tile, warpgroup);
        }
    }
    float sums[Layout::PANELS][ROWS / 8][4] = {}, block[ROWS / 8][4] = {};
#pragma unroll 1
    for (int left = uniform(item.steps); left > 0; left--) {
        barrier_wait(ring.full(), ring.parity);
        add_stage(sums, StageView<Layout>{ring.stage(), warpgroup, rows}, block);
        __syncwarp();
        barrier_arrive_if(threadIdx.x % WARP == 0, ring.empty());
        ring.advance();
    }
#pragma unroll
    for (int i = 0; SUM_FACTOR<Layout> != 1 && i < ROWS / 2; i++)
        sums[0][i / 4][i % 4] *= SUM_FACTOR<Layout>;
    TileOutput output = item.output;
    if (Layout::PANELS == 1 && item.splits > 1)
        return store_split_tile(sums[0], plan, item, output);
    store_tile<Layout>(sums, output.skip(tile * output.tile_outputs), warpgroup,
                       ring.start_of(ring.stages));
    return true;
}

// Writes nothing before its inputs have come, whose loaders wait for earlier kernels.
template <typename Layout>
__device__ __forceinline__ void multiply_items(StageRing<Layout> ring, const ProductPlan &plan) {
    int warpgroup = uniform(threadIdx.x / WARPGROUP);
    for (;;) {
        const Item &item = ring.next_item();
        if (uniform(item.part) < 0) return;
#pragma unroll 1
        for (int tile = 0, tiles = uniform(item.tiles); tile < tiles; tile++) {
            bool stored = multiply_tile<Layout::ROWS>(ring, plan, item, tile, warpgroup);
            if (stored && item.counts_progress)
                count_progress<Layout::FP8_INPUTS>(plan.parts[item.part], item.work);
            __syncwarp();
        }
    }
}

#endif

// With one panel two blocks fit: this product's, or one of the next, which loads its weights
// meanwhile.
template <typename Layout>
__global__ void __launch_bounds__(PRODUCT_THREADS, Layout::PANELS == 1 ? 2 : 1)
    hopper_product(const __grid_constant__ ProductPlan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ ProductShared shared[];
    let_next_kernel_start();
    if (threadIdx.x < plan.count) prefetch_map(&plan.parts[threadIdx.x].weights);
    if (threadIdx.x < ProductShared::ITEMS)
        barrier_init(shared_address(&shared->published[threadIdx.x]), 1);
    if (threadIdx.x == WARP) barrier_init(shared_address(&shared->turn), 1);
    if (threadIdx.x < MOST_STAGES) {
        barrier_init(shared_address(&shared->full[threadIdx.x]), 1 + WARP + LOADING_THREADS);
        barrier_init(shared_address(&shared->empty[threadIdx.x]), MULTIPLYING_WARPS);
        fence_shared_writes();
    }
    __syncthreads();
    StageRing<Layout> ring = {*shared, plan.stages};
    int thread = uniform(threadIdx.x);
    if (thread < MULTIPLYING_THREADS) {
        raise_registers<Layout::PANELS == 1 ? 96 : 224>();
        if constexpr (Layout::PANELS == 1) await_turn(ring, plan);
        multiply_items(ring, plan);
    } else {
        lower_registers<Layout::PANELS == 1 ? 48 : 56>();
        if (thread < MULTIPLYING_THREADS + LOADING_THREADS) {
            load_inputs(ring, plan);
        } else {
            load_weights(ring, plan);
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
    }
#endif
}

template <typename Format, bool FP8_INPUTS, int PANELS, int ROWS>
HopperVariant variant(DType type) {
    using Layout = StageLayout<Format, FP8_INPUTS, PANELS, ROWS>;
    return {hopper_product<Layout>,
            type,
            FP8_INPUTS,
            ROWS,
            Layout::WEIGHT_ROWS,
            Layout::COLUMNS,
            Layout::BYTES,
            MULTIPLIERS * Layout::TURN_BUFFERS * Layout::TURN_BYTES};
}

} // namespace

const HopperVariant &hopper_variant(DType type, bool fp8_inputs, int rows) {
    static const HopperVariant variants[] = {
        variant<Bf16Weights, false, 1, 16>(DTYPE_BF16),
        variant<Bf16Weights, false, 1, 32>(DTYPE_BF16),
        variant<Bf16Weights, false, 1, 64>(DTYPE_BF16),
        variant<Bf16Weights, false, 2, 160>(DTYPE_BF16),
        variant<Fp8Weights, false, 1, 16>(DTYPE_FP8),
        variant<Fp8Weights, false, 1, 32>(DTYPE_FP8),
        variant<Fp8Weights, false, 1, 64>(DTYPE_FP8),
        variant<Fp8Weights, false, 2, 128>(DTYPE_FP8),
        variant<Fp8Weights, true, 1, 16>(DTYPE_FP8),
        variant<Fp8Weights, true, 1, 32>(DTYPE_FP8),
        variant<Fp8Weights, true, 1, 64>(DTYPE_FP8),
        variant<Fp8Weights, true, 2, 128>(DTYPE_FP8),
        variant<Int4Weights, false, 1, 16>(DTYPE_INT4),
        variant<Int4Weights, false, 1, 32>(DTYPE_INT4),
        variant<Int4Weights, false, 1, 64>(DTYPE_INT4),
    };
    const HopperVariant *found = variants;
    for (const HopperVariant &other : variants) {
        if (other.type != type || other.fp8_inputs != fp8_inputs) continue;
        found = &other;
        if (other.rows >= rows) break;
    }
    return *found;
}
