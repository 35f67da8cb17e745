#include "kernels/cuda/ops.cuh"

void cuda_attend_gqa(CudaDevice *device, const AttendGqaArgs *) {
    device_fail(device, "grouped-query attention does not run on a GPU yet");
}
