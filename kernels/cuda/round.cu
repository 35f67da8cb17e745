#include "kernels/cuda/ops.cuh"
#include "kernels/round/tasks.h"

constexpr int ROUND_THREADS = 64;

static __global__ void round_kernel(const __grid_constant__ RoundArgs args) {
    take_turn();
    int index = blockIdx.x * ROUND_THREADS + threadIdx.x;
    if (index < args.count) round_task_run(&args, index);
}

void cuda_round(CudaDevice *device, const RoundArgs *args) {
    launch(device, "round", round_kernel, {divide_up(args->count, ROUND_THREADS), ROUND_THREADS},
           *args);
}
