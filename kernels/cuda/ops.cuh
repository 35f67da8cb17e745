// The CUDA operations, as cuda_NAME, and the scratch memory that each family needs.
#pragma once

#include "kernels/cuda/device.cuh"

#define DECLARE_OP(name, Args) void cuda_##name(CudaDevice *device, const Args *args);
DEVICE_OPS(DECLARE_OP)
#undef DECLARE_OP

// decode/: the tensor-core kernels. cuda_plan_attention and cuda_attend_latent choose between them
// and the general kernel.
size_t decode_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits);

// attention/: the general kernel, which needs no plan, and the other attention paths.
size_t attention_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits);
void attend_latent_general(CudaDevice *device, const AttendLatentArgs *args);

size_t feed_forward_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits);
size_t rounded_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits);
size_t sparse_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits);
