// A role's place in the ring of stages, and in the sequence of items.
#pragma once

#include "kernels/cuda/products/hopper/plan.cuh"
#include "kernels/cuda/products/hopper/wgmma.cuh"

template <typename Layout> struct StageRing {
    ProductShared &shared;
    const int stages;
    const uint32_t base = uniform(shared_address(&shared)); // or it is worked out at each use
    int at = 0, parity = 0;
    unsigned items_seen = 0;
    bool early = true; // the weights' loader has not yet seen the turn come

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

    // Until the kernel's turn, copies leave at intervals. A burst would fill the memory's queues,
    // and hold up the kernels that this one waits for. Returns false once the turn has come.
    __device__ __forceinline__ bool pause_before_turn(unsigned cycles) const {
        for (unsigned start = clock(); !barrier_passed(address_of(&shared.turn), 0);) {
            if ((unsigned)clock() - start >= cycles) return true;
        }
        return false;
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
