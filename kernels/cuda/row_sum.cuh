// A sum over a row of at most 32 warps: one block's, or on Hopper those of a cluster of blocks.
#pragma once

#include "kernels/cuda/decode/hopper_instructions.cuh"

class RowSum {
    struct Memory {
        uint64_t arrived;
        float of_warp[WARP];
    };
    const unsigned blocks, block_warps = blockDim.x / WARP;

    static __device__ __forceinline__ Memory &memory() {
        __shared__ Memory memory;
        return memory;
    }

  public:
    // All the threads of the row call it, well before `of`.
    __device__ __forceinline__ explicit RowSum(unsigned blocks) : blocks(blocks) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        if (blocks == 1) return;
        if (threadIdx.x == 0) {
            barrier_init(shared_address(&memory().arrived), 1);
            barrier_expect(shared_address(&memory().arrived), blocks * block_warps * sizeof(float));
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
    }

    // Once only. Each warp sends its sum to every block.
    __device__ __forceinline__ float of(float value) const {
        unsigned lane = threadIdx.x % WARP;
        float *mine = memory().of_warp + blockIdx.x % blocks * block_warps + threadIdx.x / WARP;
        value = warp_sum(value);
        if (blocks == 1) {
            if (lane == 0) *mine = value;
            __syncthreads();
        } else {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
            uint32_t arrived = shared_address(&memory().arrived);
            if (lane < blocks) {
                asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %3;"
                             "mapa.shared::cluster.u32 barrier, %2, %3;"
                             "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, "
                             "[barrier]; }" ::"r"(shared_address(mine)),
                             "r"(__float_as_uint(value)), "r"(arrived), "r"(lane)
                             : "memory");
            }
            barrier_wait(arrived, 0);
#endif
        }
        return warp_sum(lane < blocks * block_warps ? memory().of_warp[lane] : 0);
    }
};
