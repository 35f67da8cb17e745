// The parts of the back end's table that have a file of their own.
#pragma once

#include "kernels/cuda/device.cuh"

inline CudaDevice *as_cuda(Device *device) {
    return static_cast<CudaDevice *>(device);
}

extern const Backend cuda_backend;

// NaN after a failure.
double microseconds_between_events(CudaDevice *device, cudaEvent_t first, cudaEvent_t second);

void cuda_device_close(Device *device);
Ceilings cuda_measure_ceilings(Device *device);

const char *cuda_profile_begin(Device *device);
void cuda_profile_flush(Device *device);
void cuda_profile_end(Device *device); // safe when not profiling
