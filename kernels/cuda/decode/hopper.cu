// The decode kernel for Hopper. A block has three warpgroups, a scorer and two accumulators, which
// pass stages along a ring. Splits are combined in the same launch.
#include "kernels/cuda/decode/hopper_loader.cuh"
#include "kernels/cuda/decode/hopper_scorer.cuh"

namespace {

constexpr int THREADS = (ACCUMULATORS + 1) * WARPGROUP;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Operands of products lie above the first 24 registers, so neither role has any to spare.
constexpr int SCORER_REGISTERS = 184, ACCUMULATOR_REGISTERS = 160;
constexpr int LOADER_WARP = ACCUMULATORS * WARPGROUP / WARP - 1;
constexpr int HALF_BLOCKS = LATENT / ACCUMULATORS / 8;
static_assert(ACCUMULATORS * WARPGROUP == COMBINE_THREADS);

struct Accumulator {
    const HopperCall &call;
    int half;   // of the latent
    bool loads; // this warp is the loader too
    Ring ring;
    HopperLoader loader;

    __device__ __forceinline__ void wait_until_ready() {
        barrier_wait_or_trap<MAX_POLLS>(ring.ready(), ring.parity);
    }

    __device__ __forceinline__ void free_stage() {
        __syncwarp();
        barrier_arrive_if(threadIdx.x % WARP == 0, ring.freed());
        if (loads && loader.state != HopperLoader::FINISHED) {
            barrier_wait_or_trap<MAX_POLLS>(ring.freed(), ring.parity);
            loader.load_next(call, ring);
        }
        ring.advance();
    }

    __device__ __forceinline__ void add_tile(float (&sums)[HALF_BLOCKS][4], bool first) {
        ChunkLayout layout = call.layout;
        Operand weights = Operand::chunks(ring.chunk(layout, ROPE_CHUNK), layout);
        Operand values =
            Operand::chunks(ring.chunk(layout, half * ROPE_CHUNK / ACCUMULATORS), layout);
        wait_until_ready();
        float2 factors = unpack_bf16(ring.factors());
        if (!first) scale_rows(sums, factors.x, factors.y);
        pin(sums);
        begin_products();
#pragma unroll
        for (int entry = 0; entry < TILE; entry += 16) {
            multiply_add(sums, weights + entry * sizeof(bf16),
                         values + entry / BAND * layout.bands_apart);
        }
        commit_products();
        wait_for_products(sums);
        free_stage();
    }

    // Waits for the item that opens a piece.
    __device__ __forceinline__ int tokens_of(unsigned piece) {
        wait_until_ready();
        return uniform(shared().pieces[piece % PIECES_AHEAD].tokens);
    }

    __device__ __forceinline__ void run() {
        if (loads) loader.start(call);
        wait_for_earlier_kernels();
        int tokens = tokens_of(0);
        for (unsigned count = 0; tokens > 0; count++) {
            free_stage();
            float sums[HALF_BLOCKS][4] = {};
            for (bool first = true; tokens > 0; tokens -= TILE, first = false) {
                add_tile(sums, first);
            }
            tokens = tokens_of(count + 1);
            const RowTotal *totals = ring.totals() + upper_row();
            WarpResult<HALF_BLOCKS> result = {sums, upper_row() / 16 * 16, half};
            result.store(call, shared().pieces[count % PIECES_AHEAD], {totals[0], totals[8]},
                         ring.staging());
            if (tokens > 0) fence_shared_writes();
        }
    }
};

// Three warps share the start, so that their waits overlap.
__device__ __forceinline__ void set_up_block(const HopperCall &call) {
    HopperShared &block = shared();
    const Schedule &schedule = call.schedule;
    int split = blockIdx.x / schedule.blocks_per_split,
        member = blockIdx.x % schedule.blocks_per_split;
    if (threadIdx.x == 0) {
        SplitRange range = read_plan(call.plan.ranges + split);
        // Only a hint, so it is harmless while an earlier kernel still writes the entries.
        if (member == 0 && range.first.start < range.end) {
            prefetch_box(call, range.first_slot);
        }
        block.range = range;
        block.unit = range.first;
        block.next_row = member * schedule.block_rows;
        block.pieces_taken = 0;
        block.split = split;
        block.member = member;
    } else if (threadIdx.x == WARP) {
        prefetch_map(&call.query_map);
        prefetch_map(&call.cache_map);
        for (Ring ring; ring.parity == 0; ring.advance()) {
            for (int part = 0; part < PARTS; part++) barrier_init(ring.filled(part), 1);
            barrier_init(ring.ready(), WARPGROUP / WARP);
            barrier_init(ring.freed(), ACCUMULATORS * WARPGROUP / WARP);
        }
        fence_shared_writes();
    } else if (threadIdx.x / WARP == 2) {
        block.zeros[threadIdx.x % WARP] = 0;
    }
    __syncthreads();
}

#endif

__global__ void __launch_bounds__(THREADS, 1)
    hopper_kernel(const __grid_constant__ HopperCall call) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    let_next_kernel_start();
    set_up_block(call);
    int warpgroup = uniform(threadIdx.x / WARPGROUP);
    if (warpgroup < ACCUMULATORS) {
        lower_registers<ACCUMULATOR_REGISTERS>();
        if (threadIdx.x < 2) {
            shared().split_units[threadIdx.x] =
                split_unit_of(call.plan, shared().split, threadIdx.x);
        }
        Accumulator{call, warpgroup, uniform(threadIdx.x / WARP) == LOADER_WARP}.run();
        const HopperShared &block = shared();
        if (call.schedule.blocks_may_meet) {
            combine_splits<ACCUMULATORS>(call, block.split_units, block.split, block.member,
                                         (Blend *)block.stages);
        }
    } else {
        raise_registers<SCORER_REGISTERS>();
        Scorer scorer(call);
        scorer.run();
        if (threadIdx.x < THREADS - 1) return;
#pragma unroll 1
        for (const Prefetch &weights : call.next_weights)
            weights.run(gridDim.x, [] { return true; });
    }
#else
    __trap();
#endif
}

bool describe_cache(CudaDevice *device, HopperCall *call) {
    const PagedCache &cache = call->cache;
    cuuint64_t slots = (cuuint64_t)cache.pages * cache.page_size;
    call->box_entries = box_entries_of(cache);
    if (call->box_entries == TILE) {
        return encode_map(device, &call->cache_map, cache.entries, slots, slots,
                          {1, PART_CHUNKS, TILE});
    }
    call->layout = {BAND_BYTES, CHUNKS * BAND_BYTES};
    TensorBox box = {(cuuint32_t)call->box_entries / BAND, CHUNKS, BAND};
    return encode_map(device, &call->cache_map, cache.entries, slots, BAND, box);
}

} // namespace

bool copy_engine_serves(const PagedCache &cache) {
    return box_entries_of(cache) >= BAND;
}

void attend_hopper(CudaDevice *device, const DecodeCall &decode, const AttendLatentArgs &args) {
    const Schedule &schedule = decode.schedule;
    int query_rows = args.rows.count * args.shape.heads;
    HopperCall call = {decode, {}, {}, 0, {}, {}};
    for (int i = 0; i < 2 && schedule.prefetches; i++)
        call.next_weights[i] = Prefetch(args.next_weights[i]);
    TensorBox query_box = {1, PART_CHUNKS, (cuuint32_t)schedule.block_rows};
    if (!encode_map(device, &call.query_map, call.query, query_rows, query_rows, query_box)) return;
    if (!describe_cache(device, &call)) return;
    launch_and_combine<ACCUMULATORS>(device, "attend_latent_hopper", hopper_kernel, THREADS,
                                     sizeof(HopperShared), call);
}
