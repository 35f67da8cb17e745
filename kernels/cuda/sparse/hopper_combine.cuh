// How the results of a list's splits become its output. The splits are a cluster. Each block takes
// some of the heads, and the copy engine brings it the other blocks' results for them.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"
#include "kernels/cuda/decode/results.cuh"

constexpr int MAX_CLUSTER = 16, LATENT_VECTORS = LATENT / 8;

// One head's attention to one split. The odd number of vectors also suits the banks.
struct HeadResult {
    uint4 values[LATENT_VECTORS];
    float log_weight; // in base 2
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Returns once `from` has been read.
__device__ __forceinline__ void store_bytes(void *to, uint32_t from, int bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from),
                 "r"(bytes)
                 : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// `to` and `barrier` are in `block`, which must be another one of the cluster.
__device__ __forceinline__ void send_bytes(int block, uint32_t to, uint32_t from, int bytes,
                                           uint32_t barrier) {
    asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %1, %0;"
                 "mapa.shared::cluster.u32 barrier, %4, %0;"
                 "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
                 "[to], [%2], %3, [barrier]; }" ::"r"(block),
                 "r"(to), "r"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

struct SplitCombiner {
    const HeadResult *own;      // [heads]
    const HeadResult *received; // [splits, heads_per_block]
    uint32_t barrier;           // passes once all is received
    int heads, splits, split;
    uint4 *output;

    __device__ __forceinline__ int heads_per_block() const {
        return divide_up(heads, splits);
    }
    __device__ __forceinline__ int heads_of(int block) const {
        return max(min(heads - block * heads_per_block(), heads_per_block()), 0);
    }

    // For one thread, before the cluster first meets.
    __device__ __forceinline__ void prepare() const {
        barrier_init(barrier, 1);
        barrier_expect(barrier, (splits - 1) * heads_of(split) * sizeof(HeadResult));
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    // Without splits. For four threads a head.
    __device__ __forceinline__ void store() const {
        int head = threadIdx.x / QUAD;
        if (threadIdx.x % QUAD || head >= heads) return;
        store_bytes(output + head * LATENT_VECTORS, shared_address(own + head),
                    sizeof(HeadResult::values));
    }

    // For two warpgroups. Blocks start with different neighbours, so that none is sent all at once.
    __device__ __forceinline__ void send() const {
        constexpr int apart = 2 * WARPGROUP / MAX_CLUSTER;
        int turn = threadIdx.x / apart + 1, block = (split + turn) % splits;
        if (threadIdx.x % apart || turn >= splits || heads_of(block) == 0) return;
        send_bytes(block, shared_address(received + split * heads_per_block()),
                   shared_address(own + block * heads_per_block()),
                   heads_of(block) * sizeof(HeadResult), barrier);
    }

    // Of the `index`th head of this block's. The splits are added in order.
    __device__ __forceinline__ uint4 combined(int index, int vector) const {
        auto result_of = [&, each = heads_per_block()](int block) {
            return (block == split ? own : received) + block * each + index;
        };
        float peak = NO_SCORE, mass = 0, sums[8] = {};
#pragma unroll 4
        for (int i = 0; i < splits; i++) peak = fmaxf(peak, result_of(i)->log_weight);
#pragma unroll 4
        for (int i = 0; i < splits; i++) {
            float weight = fast_exp2(result_of(i)->log_weight - peak);
            uint4 values = result_of(i)->values[vector];
            uint32_t words[] = {values.x, values.y, values.z, values.w};
            mass += weight;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                sums[2 * j] += weight * unpack_bf16(words[j]).x;
                sums[2 * j + 1] += weight * unpack_bf16(words[j]).y;
            }
        }
        float factor = mass == 0 ? 0 : fast_reciprocal(mass);
        auto word = [&](int j) {
            return pack_bf16(sums[2 * j] * factor, sums[2 * j + 1] * factor);
        };
        return make_uint4(word(0), word(1), word(2), word(3));
    }

    // For two warpgroups, once `barrier` has passed.
    __device__ __forceinline__ void combine() const {
        constexpr int apart = 2 * WARPGROUP / LATENT_VECTORS;
        int vector = threadIdx.x % LATENT_VECTORS, first = split * heads_per_block();
        for (int i = threadIdx.x / LATENT_VECTORS; i < heads_of(split); i += apart) {
            output[(first + i) * LATENT_VECTORS + vector] = combined(i, vector);
        }
    }
};

#endif
