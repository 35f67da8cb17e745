// The parts of the back end's table that have a file of their own.
#pragma once

#include "kernels/cuda/device.cuh"

inline CudaDevice *as_cuda(Device *device) {
    return static_cast<CudaDevice *>(device);
}

extern const Backend cuda_backend;

// NaN after a failure.
double microseconds_between_events(CudaDevice *device, cudaEvent_t first, cudaEvent_t second);

Device *cuda_open_loading_queue(const Device *device);
void cuda_device_close(Device *device);
void cuda_upload(Device *device, void *to, const void *from, size_t bytes);
void cuda_release_upload_ring(CudaDevice *device);
Ceilings cuda_measure_ceilings(Device *device);

const char *cuda_profile_begin(Device *device);
void cuda_profile_flush(Device *device);
void cuda_profile_end(Device *device); // safe when not profiling
