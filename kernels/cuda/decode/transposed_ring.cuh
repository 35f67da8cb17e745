// What the warpgroups of the transposed kernel share: the query rows, and the ring through which
// the copy engine brings the cache.
//
// Each format of the cache has a kind of tiles, with one interface: the loader calls `load`, the
// scorer `score` and the accumulators `accumulate`, each on an object of its own. `score` also
// hands over the last tile's weights, if the scorer holds any.
#pragma once

#include "kernels/cuda/decode/combine.cuh"
#include "kernels/cuda/decode/entry_maps.cuh"
#include "kernels/cuda/decode/transposed_products.cuh"
#include "kernels/cuda/slot_cursor.cuh"

struct TransposedCall : DecodeCall {
    CUtensorMap cache_map;
    int box_entries;
};

constexpr int HALVES = 2;                                  // of the latent: an accumulator each
constexpr int VALUE_PARTS = LATENT / HALVES / CHUNK_WIDTH; // products of 64 columns
constexpr int DEPTH = 16, DEPTH_BYTES = DEPTH * sizeof(bf16), CHUNK_STEPS = CHUNK_WIDTH / DEPTH;
constexpr int GROUP_WARPS = WARPGROUP / WARP;

// The right operands of the two products.
template <int ROWS> struct QueryRows {
    char queries[CHUNKS][ROWS * CHUNK_ROW_BYTES];
    char weights[ROWS * CHUNK_ROW_BYTES];

    // Made anew for each tile, or the compiler would keep every step's operand in a register.
    __device__ __forceinline__ Operand first_query() const {
        return Operand::chunks(uniform(shared_address(queries)), {});
    }
    static __device__ __forceinline__ int query_offset(int chunk, int step) {
        return chunk * ROWS * CHUNK_ROW_BYTES + step * DEPTH_BYTES;
    }
    __device__ __forceinline__ Operand weight(int step) const {
        return Operand::chunks(shared_address(weights), {}) + step * DEPTH_BYTES;
    }
};

// The shared memory of a Hopper block that is left beside the rows and their statistics.
template <int ROWS> constexpr int RING_ROOM = 224 * 1024 - (int)sizeof(QueryRows<ROWS>);

// The names of barriers. One of the two roles sends a signal, and the other waits for it.
enum TransposedSignal {
    AMONG_SCORERS = COMBINE_SYNC + 1,
    QUERIES_READY,
    WEIGHTS_READY,
    WEIGHTS_SPENT
};
constexpr int SIGNAL_THREADS = COMBINE_THREADS + WARPGROUP;

// Predicated, since a branch between products would make the compiler wait for them.
template <TransposedSignal SIGNAL> __device__ __forceinline__ void send_if(bool condition) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p bar.arrive %1, %2; }" ::"r"((int)condition),
        "n"((int)SIGNAL), "n"(SIGNAL_THREADS)
        : "memory");
}

template <TransposedSignal SIGNAL> __device__ __forceinline__ void receive() {
    sync_group<SIGNAL, SIGNAL_THREADS>();
}

struct RingBarriers {
    static constexpr int MOST_PLACES = 20;
    uint64_t filled[MOST_PLACES], freed[MOST_PLACES];

    __device__ __forceinline__ void set_up(int freeing_warps) {
        if (threadIdx.x >= MOST_PLACES) return;
        barrier_init(shared_address(filled + threadIdx.x), 1);
        barrier_init(shared_address(freed + threadIdx.x), freeing_warps);
        fence_shared_writes();
    }
};

// Where a warp stands in the ring. Items count from there, and up to PLACES.
template <int PLACES> struct RingCursor {
    static_assert(PLACES <= RingBarriers::MOST_PLACES);
    RingBarriers &barriers;
    int head = 0, parity = 0;

    __device__ __forceinline__ int place(int item = 0) const {
        return head + item - (item > 0 && head + item >= PLACES ? PLACES : 0);
    }
    __device__ __forceinline__ uint32_t filled(int item = 0) const {
        return shared_address(barriers.filled + place(item));
    }
    __device__ __forceinline__ void wait_until_filled(int item = 0) const {
        barrier_wait(filled(item), parity ^ (item > 0 && head + item >= PLACES));
    }
    __device__ __forceinline__ void wait_until_free() const {
        barrier_wait_or_trap<MAX_POLLS>(shared_address(barriers.freed + head), parity ^ 1);
    }
    __device__ __forceinline__ void release(int item = 0) const {
        barrier_arrive_if(threadIdx.x % WARP == 0, shared_address(barriers.freed + place(item)));
    }
    __device__ __forceinline__ void advance(int items = 1) {
        parity ^= head + items >= PLACES;
        head = place(items);
    }
};
