// Stand-ins that keep the link whole until attention/ defines these.
#include "kernels/cuda/ops.cuh"

#define PENDING(name, Args)                                                                        \
    void name(CudaDevice *device, const Args *) {                                                  \
        device_fail(device, #name " is not implemented");                                          \
    }
PENDING(attend_latent_general, AttendLatentArgs)
PENDING(cuda_attend_tail, AttendTailArgs)
PENDING(cuda_attend_expanded, AttendExpandedArgs)
PENDING(cuda_attend_heads, AttendHeadsArgs)

size_t attention_scratch_bytes(const CudaDevice *, const DeviceLimits *) {
    return 0;
}
