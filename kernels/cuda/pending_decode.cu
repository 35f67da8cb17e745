// Stand-ins that keep the link whole until decode/ defines these.
#include "kernels/cuda/ops.cuh"

#if !__has_include("kernels/cuda/decode/decode.cu")
void cuda_plan_attention(CudaDevice *, const AttendLatentArgs *) {}

void cuda_attend_latent(CudaDevice *device, const AttendLatentArgs *args) {
    attend_latent_general(device, args);
}

size_t decode_scratch_bytes(const CudaDevice *, const DeviceLimits *) {
    return 0;
}
#endif
