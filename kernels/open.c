// Chooses the back end. All later calls go through its table.
#include "kernels/backend.h"

int device_gpu_count(Error *why_not) {
    return cuda_gpu_count(why_not);
}

bool device_open(Device **device, DeviceKind kind, int index, DType dtype, Error *err) {
    *device = NULL;
    if (kind == DEVICE_CUDA) return cuda_device_open(device, index, dtype, err);
    if (dtype != DTYPE_FP32) return error_input(err, "the CPU computes in fp32 only");
    return cpu_device_open(device, err);
}
