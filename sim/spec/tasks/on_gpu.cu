#include "kernels/cuda/device.cuh"
#include "sim/spec/tasks/queue.h"
#include "sim/spec/tasks/tasks.h"

constexpr int ROUND_THREADS = 64, DRAFTER_THREADS = 256;

static __global__ void round_kernel(const __grid_constant__ RoundArgs args) {
    take_turn();
    int index = blockIdx.x * ROUND_THREADS + threadIdx.x;
    if (index < args.count) round_task_run(&args, index);
}

static __global__ void drafter_kernel(const __grid_constant__ DrafterTaskArgs args) {
    take_turn();
    int index = blockIdx.x * DRAFTER_THREADS + threadIdx.x;
    if (index < args.count) drafter_task_run(&args, index);
}

void launch_round_task(Device *device, const void *args, int count) {
    launch(static_cast<CudaDevice *>(device), "round", round_kernel,
           {divide_up(count, ROUND_THREADS), ROUND_THREADS}, *(const RoundArgs *)args);
}

void launch_drafter_task(Device *device, const void *args, int count) {
    launch(static_cast<CudaDevice *>(device), "drafter", drafter_kernel,
           {divide_up(count, DRAFTER_THREADS), DRAFTER_THREADS}, *(const DrafterTaskArgs *)args);
}
