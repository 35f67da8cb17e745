// The warpgroup that gathers a list's entries into shared memory, as bf16, a tile at a time. Eight
// lanes take an entry. FP8 values arrive where their expansion will lie, and are expanded in place.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"
#include "kernels/cuda/decode/results.cuh"
#include "kernels/cuda/fp8_codes.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

constexpr int ENTRY_CHUNKS = ENTRY / CHUNK_WIDTH, LATENT_CHUNKS = LATENT / CHUNK_WIDTH;

// A lane's 16 FP8 values become two vectors. They go to the same place in two chunks, since side
// by side they would meet other lanes' in a bank. Queries and results follow that order.
template <CacheEncoding FORMAT> __device__ __forceinline__ int vector_staged_at(int place) {
    if (FORMAT == CACHE_PLAIN) return place;
    return (place & ~15) + place % 8 * 2 + place % 16 / 8;
}

__device__ __forceinline__ uint32_t in_chunks(int row, int vector) {
    return vector / 8 * CHUNK_BYTES + ChunkLayout{}.offset(row, vector % 8);
}

// A load that the compiler does not put off until its first use.
__device__ __forceinline__ int32_t load_now(const int32_t *from) {
    int32_t value;
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(value) : "l"(from));
    return value;
}

template <CacheEncoding FORMAT> struct Gatherer {
    static constexpr int LANES = 8, APART = WARPGROUP / LANES, OWN = TILE / APART;
    static constexpr int SCALES = LATENT / FP8_BLOCK;
    using Entry = EntryLayout<FORMAT>;
    static constexpr bool CODED = Entry::CODED, SCALED = Entry::SCALED;

    const char *cache;
    const int32_t *list;
    int capacity;
    float4 *scales; // [TILE], in shared memory
    int32_t first_slot, slots[OWN], next_slots[OWN];
    int32_t slot_ahead; // for the prefetch, in which two threads stand for an entry

    static __device__ __forceinline__ int lane() {
        return threadIdx.x % LANES;
    }
    static __device__ __forceinline__ int row(int own) {
        return threadIdx.x % WARPGROUP / LANES + own * APART;
    }
    __device__ __forceinline__ const char *entry(int own) const {
        return cache + (int64_t)slots[own] * Entry::BYTES;
    }

    // It does not wait for the count, so what it finds may be no slot.
    __device__ __forceinline__ int32_t look_up(int index) const {
        return load_now(list + min(index, capacity - 1));
    }
    __device__ __forceinline__ void look_up_tile(int tile) {
#pragma unroll
        for (int i = 0; i < OWN; i++) next_slots[i] = look_up(tile * TILE + row(i));
    }
    __device__ __forceinline__ void look_ahead(int tile) {
        slot_ahead = look_up(tile * TILE + threadIdx.x % WARPGROUP / 2);
    }

    // Starts the first `listed` entries of the tile ahead on their way to L2.
    __device__ __forceinline__ void prefetch(int listed) const {
        if (threadIdx.x % 2 || (int)(threadIdx.x % WARPGROUP / 2) >= listed) return;
        prefetch_bytes(cache + (int64_t)slot_ahead * Entry::BYTES, Entry::BYTES);
    }

    // On to the tile that was looked up. Past its end, the list repeats its first entry, so that no
    // NaN is read.
    __device__ __forceinline__ void advance(int listed) {
#pragma unroll
        for (int i = 0; i < OWN; i++) slots[i] = row(i) < listed ? next_slots[i] : first_slot;
    }

    // Of this lane's first vector of an entry, in a stage.
    static __device__ __forceinline__ int place(int own) {
        return in_chunks(row(0), lane()) + own * APART * CHUNK_ROW_BYTES;
    }

    __device__ __forceinline__ void start_copies(char *stage) const {
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            uint32_t to = shared_address(stage) + place(i), rope = to + LATENT_CHUNKS * CHUNK_BYTES;
            const char *from = entry(i) + lane() * VECTOR_BYTES;
#pragma unroll
            for (int chunk = 0; chunk < LATENT_CHUNKS; chunk += CODED ? 2 : 1) {
                copy_async(to + chunk * CHUNK_BYTES,
                           from + chunk * Entry::LATENT_BYTES / LATENT_CHUNKS);
            }
            if (FORMAT == CACHE_FP8) {
                asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(rope),
                             "l"(entry(i) + LATENT + lane() * 8)
                             : "memory");
            } else {
                copy_async(rope, from + Entry::ROPE_START);
            }
            if (SCALED && lane() == 0) copy_async(shared_address(scales + row(i)), from + LATENT);
            commit_copies();
        }
    }

    __device__ __forceinline__ void expand(char *stage, int own) const {
        auto at = [&](int chunk) { return (uint4 *)(stage + place(own) + chunk * CHUNK_BYTES); };
        float4 all = SCALED ? scales[row(own)] : float4{1, 1, 1, 1};
        float factors[] = {all.x, all.y, all.z, all.w};
        uint4 codes[SCALES];
#pragma unroll
        for (int j = 0; j < SCALES; j++) codes[j] = *at(2 * j);
#pragma unroll
        for (int j = 0; j < SCALES; j++) {
            *at(2 * j) = widen_codes({codes[j].x, codes[j].y}, factors[j]);
            *at(2 * j + 1) = widen_codes({codes[j].z, codes[j].w}, factors[j]);
        }
        if (SCALED) return;
        uint2 rope = *(const uint2 *)at(LATENT_CHUNKS);
        *at(LATENT_CHUNKS) = widen_codes(rope, 1);
    }

    __device__ __forceinline__ void finish_copies(char *stage) const {
        if (!CODED) wait_for_copies<0>();
#pragma unroll 1
        for (int own = 0; own < (CODED ? OWN : 0); own++) {
            wait_for_copies<OWN - 1>();
            commit_copies(); // an empty group, so that the same wait serves the next entry
            __syncwarp();
            expand(stage, own);
        }
    }
};
