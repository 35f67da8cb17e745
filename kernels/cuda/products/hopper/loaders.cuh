// The two roles that fill the stages. One warp takes items and copies their weights, without
// waiting for earlier kernels unless it needs the routing; three warps gather the inputs.
#pragma once

#include "kernels/cuda/products/hopper/items.cuh"
#include "kernels/cuda/products/hopper/ring.cuh"

// Between early copies. Either pace takes most of an H200's bandwidth.
constexpr int EARLY_STEP_CYCLES = 500, PREFETCH_CYCLES = 150;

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
            barrier_expect(ring.full(), part.tile_rows * STEP_BYTES);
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
        if (Layout::PANELS == 1 && ring.early)
            ring.early = __all_sync(ALL_LANES, ring.pause_before_turn(EARLY_STEP_CYCLES));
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
        uint32_t to[2]; // two passes on, a row has the same place in its band
        uint32_t left = max(rows - thread / VECTORS, 0);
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
    if (part.awaited) {
        poll_until(part.product.progress + item.work.index,
                   [&](unsigned count) { return count >= part.awaited; });
    }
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

// For the multipliers, which have nothing else to do before the turn. Variants with two panels take
// long products, and neither pace nor prefetch.
template <typename Layout>
__device__ __forceinline__ void await_turn(const StageRing<Layout> &ring, const ProductPlan &plan) {
    if (threadIdx.x == 0) {
        wait_for_earlier_kernels();
        barrier_arrive_if(true, ring.address_of(&ring.shared.turn));
    } else if (threadIdx.x == WARP) {
        plan.experts.run(plan.first_queued,
                         [&] { return ring.pause_before_turn(PREFETCH_CYCLES); });
    }
    __syncwarp();
}
