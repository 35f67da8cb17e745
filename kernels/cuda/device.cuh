// The CUDA device, and how its kernels are launched.
#pragma once

#include "kernels/backend.h"

#include <cuda_bf16.h>
#include <cuda_runtime.h>

// Each family of operations has a region to itself. It is zeroed when reserved and not afterwards.
enum ScratchRegion {
    SCRATCH_DECODE,
    SCRATCH_ATTENTION,
    SCRATCH_LAYERS,
    SCRATCH_SPARSE,
    SCRATCH_ROUNDED,
    SCRATCH_REGIONS
};

struct Scratch {
    char *data;
    size_t bytes;
};

// A norm's output, whose FP8 codes and scales are in SCRATCH_ROUNDED for the next operation alone.
struct RoundedRows {
    View input;
    int rows, columns;
    bool power_of_two;
    uint64_t reader; // that operation's number, by DeviceCounters
};

struct CudaDevice : Device {
    int ordinal;
    cudaStream_t stream;
    size_t shared_memory_limit; // per block, after opting in
    bool overlap_launches;      // programmatic dependent launch; off while profiling
    bool runs_sm_90a; // a Hopper card, and a build with its instructions: not sm_80 or sm_90
    Scratch scratch[SCRATCH_REGIONS];
    RoundedRows rounded;
    struct Rendezvous *rendezvous; // device memory
    const char *
        *kernel_failure; // host memory, where a kernel may leave a literal for the next wait
    cudaEvent_t marks[DEVICE_MARKS];
    struct UploadRing *upload_ring; // from the first large upload on
    struct Blas *blas;
    struct Profiler *profiler; // set while profiling
};

// While profiling, the kernels queued between these two are timed as one, under `name`.
void profile_enter(CudaDevice *device, const char *name);
void profile_leave(CudaDevice *device);

inline bool cuda_ok(CudaDevice *device, cudaError_t status, const char *what) {
    if (status != cudaSuccess) device_fail(device, "%s: %s", what, cudaGetErrorString(status));
    return status == cudaSuccess;
}

struct LaunchShape {
    dim3 grid, block;
    size_t shared_bytes = 0;
    unsigned cluster = 1; // blocks along x
};

// A kernel may start while the one before it still runs. So every kernel calls this, on every path,
// before it writes global memory or reads any that an earlier kernel writes.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start its prologue. Most kernels call it first, so several earlier kernels
// may still be running during a prologue.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The first line of a kernel that has no prologue.
__device__ __forceinline__ void take_turn() {
    let_next_kernel_start();
    wait_for_earlier_kernels();
}

// Safe before the wait, because L2 is coherent.
__device__ __forceinline__ void prefetch_to_l2(const void *line) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// `name` is a literal that stands for the kernel in errors and profiles.
template <typename... Parameters, typename... Arguments>
void launch(CudaDevice *device, const char *name, void (*kernel)(Parameters...), LaunchShape shape,
            const Arguments &...arguments) {
    if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
    constexpr size_t default_shared_limit = 32 * 1024; // 48 KiB, less room for static arrays
    if (shape.shared_bytes > default_shared_limit) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             (int)shape.shared_bytes);
    }
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {shape.grid,     shape.block, shape.shared_bytes,
                                 device->stream, attributes,  0};
    if (device->overlap_launches) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {shape.cluster, 1, 1};
    }
    profile_enter(device, name);
    cuda_ok(device, cudaLaunchKernelEx(&config, kernel, arguments...), name);
    profile_leave(device);
}
