// The warpgroup that gathers a list's entries into shared memory, as bf16, a tile at a time. Eight
// lanes take an entry.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"
#include "kernels/cuda/decode/results.cuh"

constexpr int ENTRY_CHUNKS = ENTRY / CHUNK_WIDTH, LATENT_CHUNKS = LATENT / CHUNK_WIDTH;

// A lane's 16 FP8 values become two vectors. They go to the same place in two chunks, since side
// by side they would meet other lanes' in a bank. Queries and results follow that order.
template <CacheEncoding FORMAT> __device__ __forceinline__ int staged_vector(int vector) {
    if (FORMAT == CACHE_PLAIN || vector >= LATENT / 8) return vector;
    return (vector & ~15) + vector % 2 * 8 + vector % 16 / 2;
}

__device__ __forceinline__ uint32_t in_chunks(int row, int vector) {
    return vector / 8 * CHUNK_BYTES + ChunkLayout{}.offset(row, vector % 8);
}

// As expand_fp8, for a scale that is a power of two.
__device__ __forceinline__ uint4 expand_exactly(uint32_t low, uint32_t high, float scale) {
    __nv_bfloat162 factor = __float2bfloat162_rn(scale * 0x1p120f);
    auto pair = [&](uint32_t word, uint32_t selector) {
        uint32_t bits;
        asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(word), "r"(selector));
        bits = bits << 4 & 0x87f087f0;
        __nv_bfloat162 scaled = __hmul2(reinterpret_cast<__nv_bfloat162 &>(bits), factor);
        return reinterpret_cast<uint32_t &>(scaled);
    };
    constexpr uint32_t first = 0x9180, second = 0xb3a2;
    return {pair(low, first), pair(low, second), pair(high, first), pair(high, second)};
}

template <CacheEncoding FORMAT> struct Gatherer {
    static constexpr int LANES = 8, APART = WARPGROUP / LANES, OWN = TILE / APART;
    static constexpr int SCALES = LATENT / FP8_BLOCK;
    static constexpr bool SCALED = FORMAT == CACHE_FP8_TILES;
    static constexpr int ROPE_AT = LATENT + (SCALED ? SCALES * sizeof(float) : 0);
    static constexpr int SLOT_BYTES = FORMAT == CACHE_PLAIN ? ENTRY_BYTES
                                      : SCALED              ? ROPE_AT + ROPE * sizeof(bf16)
                                                            : ENTRY;

    const char *cache;
    const int32_t *list;
    int count;
    int32_t slots[OWN], next_slots[OWN];
    uint4 latents[OWN][SCALES], ropes[OWN];
    float4 scales[OWN];

    static __device__ __forceinline__ int lane() {
        return threadIdx.x % LANES;
    }
    static __device__ __forceinline__ int row(int own) {
        return threadIdx.x % WARPGROUP / LANES + own * APART;
    }
    __device__ __forceinline__ const char *entry(int own) const {
        return cache + (int64_t)slots[own] * SLOT_BYTES;
    }

    // Past its end, the list repeats its last entry, so that no NaN is read.
    __device__ __forceinline__ void look_up(int32_t (&to)[OWN], int tile) const {
#pragma unroll
        for (int i = 0; i < OWN; i++) to[i] = list[min(tile * TILE + row(i), count - 1)];
    }

    // On to `tile`, whose slots were looked up a turn ago. Its entries start on their way to L2.
    __device__ __forceinline__ void advance(int tile) {
        constexpr int line = 128;
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            slots[i] = next_slots[i];
#pragma unroll
            for (int first = 0; first < SLOT_BYTES; first += LANES * line) {
                int at = first + lane() * line;
                if (at < SLOT_BYTES) prefetch_to_l2(entry(i) + at);
            }
        }
        look_up(next_slots, tile + 1);
    }

    // FP8 entries wait in registers until a stage is free.
    __device__ __forceinline__ void load(int i) {
        const uint4 *from = (const uint4 *)entry(i);
#pragma unroll
        for (int j = 0; j < SCALES; j++) latents[i][j] = __ldcg(from + j * LANES + lane());
        if (SCALED) {
            scales[i] = __ldcg((const float4 *)(entry(i) + LATENT));
            ropes[i] = __ldcg((const uint4 *)(entry(i) + ROPE_AT) + lane());
        } else {
            uint2 rope = __ldcg((const uint2 *)(entry(i) + ROPE_AT) + lane());
            scales[i] = {1, 1, 1, 1};
            ropes[i] = {rope.x, rope.y};
        }
    }

    __device__ __forceinline__ void expand_into(char *stage, int i) const {
        char *to = stage + in_chunks(row(0), lane()) + i * APART * CHUNK_ROW_BYTES;
        auto put = [&](int chunk, uint4 values) { *(uint4 *)(to + chunk * CHUNK_BYTES) = values; };
        float factors[] = {scales[i].x, scales[i].y, scales[i].z, scales[i].w};
#pragma unroll
        for (int j = 0; j < SCALES; j++) {
            put(2 * j, expand_exactly(latents[i][j].x, latents[i][j].y, factors[j]));
            put(2 * j + 1, expand_exactly(latents[i][j].z, latents[i][j].w, factors[j]));
        }
        put(LATENT_CHUNKS, SCALED ? ropes[i] : expand_exactly(ropes[i].x, ropes[i].y, 1));
    }

    __device__ __forceinline__ void copy_into(char *stage) const {
#pragma unroll
        for (int i = 0; i < OWN; i++) {
#pragma unroll
            for (int vector = 0; vector < ENTRY_CHUNKS * LANES; vector += LANES) {
                copy_async(shared_address(stage) + in_chunks(row(i), vector + lane()),
                           entry(i) + (vector + lane()) * VECTOR_BYTES);
            }
        }
        commit_copies();
    }
};
