// The transposed decode kernel for Hopper, in which cache entries are the left operand of both
// products. Its work is in proportion to the query rows, where the other kernel pays for 64 or 128,
// and an FP8 cache can be widened in registers. A block has two accumulators, a scorer and a
// loader.
#include "kernels/cuda/decode/transposed_coded.cuh"
#include "kernels/cuda/decode/transposed_plain.cuh"
#include "kernels/cuda/decode/transposed_roles.cuh"

namespace {

constexpr int THREADS = (HALVES + 2) * WARPGROUP;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int ACCUMULATOR_REGISTERS = 192, SCORER_REGISTERS = 104, LOADER_REGISTERS = 24;

// Every role walks the block's pieces for itself.
template <typename Visit>
__device__ __forceinline__ void for_each_piece(const DecodeCall &call, const SplitRange &range,
                                               int split, int member, Visit visit) {
    const Schedule &schedule = call.schedule;
    wait_for_earlier_kernels();
    for (Unit unit = range.first; unit.start < range.end; unit = call.plan.units[unit.index + 1]) {
        for (int row = member * schedule.block_rows; row < unit.rows; row += schedule.pass_rows())
            visit(block_work(schedule, range, unit, split, row), unit.request_slot);
    }
}

#endif

template <typename Tiles>
__global__ void __launch_bounds__(THREADS, 1)
    transposed_kernel(const __grid_constant__ TransposedCall call) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char memory[];
    auto &shared = *(TransposedShared<Tiles> *)memory;
    int split = blockIdx.x / call.schedule.blocks_per_split,
        member = blockIdx.x % call.schedule.blocks_per_split;
    let_next_kernel_start();
    SplitRange range = read_plan(call.plan.ranges + split);
    shared.barriers.set_up(Tiles::FREEING_WARPS);
    if (threadIdx.x == WARP) prefetch_map(&call.cache_map);
    if (threadIdx.x / 2 == WARP)
        shared.split_units[threadIdx.x % 2] = split_unit_of(call.plan, split, threadIdx.x % 2);
    __syncthreads();
    Tiles tiles = {shared.places, shared.rows, {shared.barriers}};
    int warpgroup = uniform(threadIdx.x / WARPGROUP);
    if (warpgroup < HALVES) {
        raise_registers<ACCUMULATOR_REGISTERS>();
        for_each_piece(call, range, split, member, [&](const BlockWork &piece, int) {
            TransposedAccumulators<Tiles>{call, shared, piece}.run(tiles);
        });
        if (call.schedule.blocks_may_meet)
            combine_splits<1>(call, shared.split_units, split, member, (Blend *)memory);
    } else if (warpgroup == HALVES) {
        lower_registers<SCORER_REGISTERS>();
        for_each_piece(call, range, split, member, [&](const BlockWork &piece, int) {
            TransposedScorer<Tiles>{shared, call.scale_log2}.run(tiles, piece);
        });
    } else {
        lower_registers<LOADER_REGISTERS>();
        if (uniform(threadIdx.x % WARPGROUP / WARP) > 0) return;
        for_each_piece(call, range, split, member, [&](const BlockWork &piece, int request_slot) {
            tiles.load(call, request_slot, piece);
        });
    }
#else
    __trap();
#endif
}

// With the first kind of tiles that has enough rows.
template <typename Tiles, typename... Wider>
void launch_transposed(CudaDevice *device, const TransposedCall &call) {
    if constexpr (sizeof...(Wider) > 0) {
        if (call.schedule.block_rows > Tiles::ROWS)
            return launch_transposed<Wider...>(device, call);
    }
    launch_and_combine<1>(device, "attend_latent_transposed", transposed_kernel<Tiles>, THREADS,
                          sizeof(TransposedShared<Tiles>), call);
}

// A box is wider than an entry, and so pads it.
template <bool TILED>
void launch_coded(CudaDevice *device, TransposedCall &call, cuuint64_t slots) {
    constexpr int bytes = CodedEntry<TILED>::BYTES, word = sizeof(uint32_t);
    TensorShape shape = {CU_TENSOR_MAP_DATA_TYPE_UINT32,
                         {bytes / word, slots, 1, 1},
                         {bytes, slots * bytes, slots * bytes},
                         {CODED_PITCH<TILED> / word, (cuuint32_t)call.box_entries, 1, 1},
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                         CU_TENSOR_MAP_SWIZZLE_NONE};
    if (!encode_tensor_map(device, &call.cache_map, call.cache.entries, shape)) return;
    launch_transposed<CodedTiles<16, TILED>, CodedTiles<32, TILED>, CodedTiles<48, TILED>,
                      CodedTiles<HOPPER_BLOCK_ROWS, TILED>>(device, call);
}

} // namespace

void attend_transposed(CudaDevice *device, const DecodeCall &decode) {
    const PagedCache &cache = decode.cache;
    TransposedCall call = {decode, {}, box_entries_of(cache)};
    cuuint64_t slots = (cuuint64_t)cache.pages * cache.page_size;
    if (cache.format.encoding == CACHE_FP8) return launch_coded<false>(device, call, slots);
    if (cache.format.encoding == CACHE_FP8_TILES) return launch_coded<true>(device, call, slots);
    if (!encode_map(device, &call.cache_map, cache.entries, slots, slots, {1, 1, TILE})) return;
    launch_transposed<PlainTiles<TRANSPOSED_BLOCK_ROWS>>(device, call);
}
