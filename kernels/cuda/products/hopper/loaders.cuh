// The two roles that fill the stages. One warp takes items and copies their weights, without
// waiting for earlier kernels unless it needs the routing; three warps gather the inputs.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"
#include "kernels/cuda/products/hopper/wgmma.cuh"

// A role's place in the ring of stages, and in the sequence of items.
template <typename Layout> struct StageRing {
    ProductShared &shared;
    const int stages;
    int at = 0, parity = 0;
    unsigned items_seen = 0;

    __device__ __forceinline__ uint32_t stage() const {
        return ((shared_address(&shared + 1) - 1) | (STAGE_ALIGNMENT - 1)) + 1 + at * Layout::BYTES;
    }
    __device__ __forceinline__ uint32_t full() const {
        return shared_address(&shared.full[at]);
    }
    __device__ __forceinline__ uint32_t empty() const {
        return shared_address(&shared.empty[at]);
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
        barrier_arrive_if(true, shared_address(&shared.published[place]));
    }

    __device__ __forceinline__ Item next_item() {
        int place = items_seen % ProductShared::ITEMS;
        barrier_wait(shared_address(&shared.published[place]),
                     items_seen++ / ProductShared::ITEMS % 2);
        return shared.items[place];
    }
};

// Zeros where not `valid`.
template <int BYTES>
__device__ __forceinline__ void copy_scales(uint32_t to, const void *from, bool valid = true) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(to), "l"(from),
                 "n"(BYTES), "r"(valid ? BYTES : 0)
                 : "memory");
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

    __device__ __forceinline__ unsigned after(unsigned number) {
        if (!plan.queue) return number + gridDim.x;
        read_routing();
        if (threadIdx.x % WARP == 0) number = atomicAdd(plan.queue, 1);
        return gridDim.x + __shfl_sync(ALL_LANES, number, 0);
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
        return {index,
                {rows, group, head, tile * part.tile_outputs},
                min(part.run, part.tiles - tile),
                first_step,
                end - first_step,
                split,
                part.first_slot + (int)number};
    }
};

template <typename Layout>
__device__ __forceinline__ void load_tile_weights(StageRing<Layout> &ring,
                                                  const ProductPlan::Part &part, const Item &item) {
    using Format = typename Layout::Format;
    constexpr int scale_bytes = Layout::ROW_SCALE_BYTES, lane_rows = Layout::WEIGHT_ROWS / WARP;
    const Product &product = part.product;
    int lane = threadIdx.x % WARP,
        first = (int)weight_row(product, item.work, item.work.first_output, false);
    bool read_once = product.groups || part.groups == 1;
    const char *scales[lane_rows];
#pragma unroll
    for (int i = 0; scale_bytes > 0 && i < lane_rows; i++) {
        int row = i * WARP + lane, output = product.gated ? row / 16 * 8 + row % 8 : row;
        scales[i] = (const char *)scales_of_row<Format>(
            product.weight,
            weight_row(product, item.work, item.work.first_output + output, row / 8 % 2));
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
#pragma unroll
            for (int i = 0; i < lane_rows; i++) {
                uint32_t to =
                    ring.stage() + Layout::WEIGHT_SCALES + (i * WARP + lane) * scale_bytes;
                copy_scales<scale_bytes>(to, scales[i] + step * scale_bytes);
            }
        }
        ring.finish_filling();
    }
}

template <typename Layout>
__device__ __forceinline__ void load_weights(StageRing<Layout> ring, const ProductPlan &plan) {
    ItemFinder finder = {plan};
    for (unsigned number = blockIdx.x;; number = finder.after(number)) {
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

constexpr int MOST_POLLS = 1 << 24; // seconds: a fault must not hang the card

__device__ __forceinline__ void await_progress(const unsigned *progress, unsigned awaited) {
    for (int polls = 0; polls < MOST_POLLS; polls++) {
        unsigned reached;
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(reached) : "l"(progress) : "memory");
        if (reached >= awaited) return;
    }
    __trap();
}

// A thread copies the same vector of several rows. Rows past the group's end are left as they
// are: their sums are never stored.
template <typename Layout>
__device__ __forceinline__ void load_item_inputs(StageRing<Layout> &ring,
                                                 const ProductPlan::Part &part, const Item &item) {
    constexpr int vectors = STEP_BYTES / VECTOR_BYTES, pass_rows = LOADING_THREADS / vectors;
    constexpr int passes = (Layout::ROWS + pass_rows - 1) / pass_rows;
    const Product &product = part.product;
    int thread = threadIdx.x - MULTIPLYING_THREADS, first_row = thread / vectors,
        vector = thread % vectors;
    int rows = item.work.rows, sources[passes];
#pragma unroll
    for (int pass = 0; pass < passes; pass++) {
        int row = item.work.first_row + min(first_row + pass * pass_rows, rows - 1);
        sources[pass] = product.source ? product.source[row] : row;
    }
    if (part.awaited) await_progress(product.progress + item.work.index, part.awaited);
    const char *input = (const char *)product.input.data +
                        item.work.head * product.input_head_stride * Layout::INPUT_SIZE;
    unsigned stride = product.input.stride * Layout::INPUT_SIZE;
    int row_bytes = product.weight.columns * Layout::INPUT_SIZE;
#pragma unroll 1
    for (int done = 0, step = 0; done < item.tiles * item.steps; done++) {
        barrier_wait(ring.empty(), ring.parity ^ 1);
        uint32_t stage = ring.stage();
        int block = item.first_step + step;
#pragma unroll 1
        for (int chunk = 0; chunk < Layout::INPUT_CHUNKS; chunk++) {
            int byte = (block * Layout::INPUT_CHUNKS + chunk) * STEP_BYTES + vector * VECTOR_BYTES;
            bool valid = byte < row_bytes;
            const char *from = input + (valid ? byte : 0);
            uint32_t to = stage + Layout::INPUTS + chunk * Layout::INPUT_CHUNK_BYTES;
#pragma unroll
            for (int pass = 0; pass < passes; pass++) {
                // Two passes on, a row has the same place in its band.
                int row = first_row + pass * pass_rows;
                uint32_t offset = ChunkLayout{}.offset(first_row + pass % 2 * pass_rows, vector) +
                                  pass / 2 * 2 * pass_rows * STEP_BYTES;
                if (row < rows)
                    copy_async(to + offset, from + (uint64_t)(unsigned)sources[pass] * stride,
                               valid);
            }
        }
#pragma unroll
        for (int pass = 0; Layout::FP8_INPUTS && pass < passes; pass++) {
            int row = first_row + pass * pass_rows;
            if (row >= rows || vector != 0) continue;
            copy_scales<sizeof(float)>(stage + Layout::INPUT_SCALES + row * sizeof(float),
                                       product.input_scales +
                                           (unsigned)(sources[pass] * part.steps + block));
        }
        ring.finish_filling();
        if (++step == item.steps) step = 0;
    }
}

template <typename Layout>
__device__ __forceinline__ void load_inputs(StageRing<Layout> ring, const ProductPlan &plan) {
    Item item = ring.next_item();
    wait_for_earlier_kernels();
    for (; item.part >= 0; item = ring.next_item())
        load_item_inputs(ring, plan.parts[item.part], item);
}
