// The two roles that fill the stages. One warp takes items and copies their weights, without
// waiting for earlier kernels unless it needs the routing; three warps gather the inputs.
#pragma once

#include "kernels/cuda/products/hopper/progress.cuh"

// A role's place in the ring of stages, and in the sequence of items.
template <typename Layout> struct StageRing {
    ProductShared &shared;
    const int stages;
    const uint32_t base = uniform(shared_address(&shared)); // or it is worked out at each use
    int at = 0, parity = 0;
    unsigned items_seen = 0;

    __device__ __forceinline__ uint32_t address_of(const void *member) const {
        return base + (uint32_t)((const char *)member - (const char *)&shared);
    }
    __device__ __forceinline__ uint32_t start_of(int stage) const {
        return ((base + (int)sizeof shared - 1) | (STAGE_ALIGNMENT - 1)) + 1 +
               stage * Layout::BYTES;
    }
    __device__ __forceinline__ uint32_t stage() const {
        return start_of(at);
    }
    __device__ __forceinline__ uint32_t full() const {
        return address_of(shared.full + at);
    }
    __device__ __forceinline__ uint32_t empty() const {
        return address_of(shared.empty + at);
    }
    __device__ __forceinline__ uint32_t published(int place) const {
        return address_of(shared.published + place);
    }
    __device__ __forceinline__ void advance() {
        if (++at == stages) at = 0, parity ^= 1;
    }

    // Arrives once this thread's copies have landed.
    __device__ __forceinline__ void finish_filling() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full())
                     : "memory");
        advance();
    }

    __device__ __forceinline__ void publish(const Item &item) {
        int place = items_seen++ % ProductShared::ITEMS;
        if (threadIdx.x % WARP != 0) return;
        shared.items[place] = item;
        barrier_arrive_if(true, published(place));
    }

    __device__ __forceinline__ const Item &next_item() {
        int place = items_seen % ProductShared::ITEMS;
        barrier_wait(published(place), items_seen++ / ProductShared::ITEMS % 2);
        return *(const Item *)__cvta_shared_to_generic(address_of(shared.items + place));
    }
};

// Only whole vectors can go past L1, whose few lines would otherwise limit the copies in flight.
template <int BYTES> __device__ __forceinline__ void copy_scales(uint32_t to, const void *from) {
    if constexpr (BYTES == VECTOR_BYTES) {
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from)
                     : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;" ::"r"(to), "l"(from),
                     "n"(BYTES)
                     : "memory");
    }
}

// Keeps an address in registers of its own. A copy holds its operands for tens of cycles, so copies
// whose addresses are rebuilt in the same registers would wait for each other.
__device__ __forceinline__ void keep(const char *&address) {
    asm volatile("" : "+l"(address));
}

__device__ __forceinline__ void keep(uint32_t &address) {
    asm volatile("" : "+r"(address));
}

__device__ __forceinline__ TileOutput output_of(const ProductPlan::Part &part,
                                                const TileWork &work) {
    const Product &product = part.product;
    int size = product.fp32_output ? sizeof(float) : sizeof(bf16);
    return {(char *)product.output.data + output_index(product, work, 0, work.first_output) * size,
            (int)product.output.stride * size,
            product.outputs - work.first_output,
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

template <typename Layout>
__device__ __forceinline__ void load_tile_weights(StageRing<Layout> &ring,
                                                  const ProductPlan::Part &part, const Item &item) {
    using Format = typename Layout::Format;
    constexpr int scale_bytes = Layout::ROW_SCALE_BYTES,
                  scale_rows = Layout::WEIGHT_ROWS / Layout::SCALE_ROWS;
    constexpr int passes = (scale_rows + WARP - 1) / WARP;
    const Product &product = part.product;
    int lane = threadIdx.x % WARP,
        first = (int)weight_row(product, item.work, item.work.first_output, false);
    bool read_once = product.groups || part.groups == 1;
    const char *scales[passes];
#pragma unroll
    for (int i = 0; scale_bytes > 0 && i < passes; i++) {
        int row = (i * WARP + lane) * Layout::SCALE_ROWS,
            output = product.gated ? row / 16 * 8 + row % 8 : row;
        int64_t stack_row =
            weight_row(product, item.work, item.work.first_output + output, row / 8 % 2);
        scales[i] = (const char *)scales_of_row<Format>(product.weight, stack_row) +
                    item.first_step * scale_bytes;
    }
#pragma unroll 1
    for (int step = item.first_step; step < item.first_step + item.steps; step++) {
        barrier_wait(ring.empty(), ring.parity ^ 1);
        if (elect_one()) {
            barrier_expect(ring.full(), Layout::WEIGHT_ROWS * STEP_BYTES);
            copy_weight_box(ring.stage(), &part.weights, step * STEP_BYTES,
                            product.gated ? 0 : first, product.gated ? first / 8 : 0, ring.full(),
                            read_once ? EVICT_FIRST : EVICT_NORMAL);
        }
        if constexpr (scale_bytes > 0) {
            uint32_t to = ring.stage() + Layout::WEIGHT_SCALES + lane * scale_bytes;
#pragma unroll
            for (int i = 0; i < passes && lane < scale_rows; i++)
                copy_scales<scale_bytes>(to + i * WARP * scale_bytes, scales[i]);
        }
        ring.finish_filling();
#pragma unroll
        for (int i = 0; scale_bytes > 0 && i < passes; i++) keep(scales[i] += scale_bytes);
    }
}

template <typename Layout>
__device__ __forceinline__ void load_weights(StageRing<Layout> ring, const ProductPlan &plan) {
    ItemFinder finder = {plan};
    for (unsigned number = finder.first();; number = finder.after(number)) {
        Item item = finder.find(number);
        ring.publish(item);
        if (item.part < 0) break;
        const ProductPlan::Part &part = plan.parts[item.part];
        for (int tile = 0; tile < item.tiles; tile++) {
            load_tile_weights(ring, part, item);
            item.work.first_output += part.tile_outputs;
        }
    }
}

// A thread's share of an item's inputs: the same vector of several rows, and some rows' scales.
// Rows past the group's end are left as they are, since their sums are never stored.
template <typename Layout> struct InputCopier {
    static constexpr int VECTORS = STEP_BYTES / VECTOR_BYTES, PASS_ROWS = LOADING_THREADS / VECTORS;
    static constexpr int PASSES = (Layout::ROWS + PASS_ROWS - 1) / PASS_ROWS;
    static constexpr int SCALE_PASSES = (Layout::ROWS + LOADING_THREADS - 1) / LOADING_THREADS;
    static constexpr int ROW_STEP_BYTES = Layout::INPUT_CHUNKS * STEP_BYTES;

    const int thread = threadIdx.x - MULTIPLYING_THREADS;
    int rows, bytes_left; // of a row, from this thread's vector on
    const char *inputs[PASSES], *scales[SCALE_PASSES];

    __device__ __forceinline__ InputCopier(const ProductPlan::Part &part, const TileWork &work)
        : rows(work.rows) {
        const Product &product = part.product;
        auto source = [&](int row) {
            row = work.first_row + min(row, rows - 1);
            return product.source ? __ldcg(product.source + row) : row;
        };
        int byte = thread % VECTORS * VECTOR_BYTES;
        bytes_left = product.weight.columns * Layout::INPUT_SIZE - byte;
        const char *first = (const char *)product.input.data + byte +
                            work.head * product.input_head_stride * Layout::INPUT_SIZE;
        int stride = product.input.stride * Layout::INPUT_SIZE;
#pragma unroll
        for (int i = 0; i < PASSES; i++)
            inputs[i] = first + (int64_t)source(thread / VECTORS + i * PASS_ROWS) * stride;
#pragma unroll
        for (int i = 0; Layout::FP8_INPUTS && i < SCALE_PASSES; i++) {
            scales[i] = (const char *)(product.input_scales +
                                       source(thread + i * LOADING_THREADS) * part.steps);
        }
    }

    __device__ __forceinline__ void move(int steps) {
        bytes_left -= steps * ROW_STEP_BYTES;
#pragma unroll
        for (const char *&input : inputs) keep(input += steps * ROW_STEP_BYTES);
#pragma unroll
        for (int i = 0; Layout::FP8_INPUTS && i < SCALE_PASSES; i++)
            keep(scales[i] += steps * (int)sizeof(float));
    }

    __device__ __forceinline__ void copy(uint32_t stage) const {
#pragma unroll
        for (int i = 0; Layout::FP8_INPUTS && i < SCALE_PASSES; i++) {
            int row = thread + i * LOADING_THREADS;
            if (row < rows)
                copy_scales<sizeof(float)>(stage + Layout::INPUT_SCALES +
                                               input_scale_place(row) * sizeof(float),
                                           scales[i]);
        }
        uint32_t to[2], left = max(rows - thread / VECTORS,
                                   0); // two passes on, a row has the same place in its band
#pragma unroll
        for (int i = 0; i < 2; i++) {
            keep(to[i] = stage + Layout::INPUTS +
                         ChunkLayout{}.offset(thread / VECTORS + i * PASS_ROWS, thread % VECTORS));
        }
        keep(left);
#pragma unroll
        for (int i = 0; i < PASSES; i++) {
#pragma unroll
            for (int chunk = 0; i * PASS_ROWS < (int)left && chunk < Layout::INPUT_CHUNKS;
                 chunk++) {
                copy_async(to[i % 2] + i / 2 * 2 * PASS_ROWS * STEP_BYTES +
                               chunk * Layout::INPUT_CHUNK_BYTES,
                           inputs[i] + chunk * STEP_BYTES, chunk * STEP_BYTES < bytes_left);
            }
        }
    }
};

template <typename Layout>
__device__ __forceinline__ void load_item_inputs(StageRing<Layout> &ring,
                                                 const ProductPlan::Part &part, const Item &item) {
    InputCopier<Layout> copier(part, item.work);
    copier.move(item.first_step);
    int steps = item.steps, left = item.tiles * steps;
    if (ring.items_seen == 1) wait_for_earlier_kernels();
    if (part.awaited) await_progress(part.product.progress + item.work.index, part.awaited);
#pragma unroll 1
    for (int step = 0; left > 0; left--) {
        barrier_wait(ring.empty(), ring.parity ^ 1);
        copier.copy(ring.stage());
        ring.finish_filling();
        if (++step == steps) step = 0;
        copier.move(step ? 1 : 1 - steps);
    }
}

template <typename Layout>
__device__ __forceinline__ void load_inputs(StageRing<Layout> ring, const ProductPlan &plan) {
    for (const Item *item = &ring.next_item(); item->part >= 0; item = &ring.next_item()) {
        load_item_inputs(ring, plan.parts[item->part], *item);
    }
}
