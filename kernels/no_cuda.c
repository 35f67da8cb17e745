// Linked in place of kernels/cuda/ when the build has no nvcc.
#include "kernels/backend.h"

static const char reason[] = "this specsim was built without CUDA";

int cuda_gpu_count(Error *why_not) {
    error_set(why_not, ERROR_INPUT, "%s", reason);
    return 0;
}

bool cuda_device_open(Device **device, int index, DType dtype, Error *err) {
    (void)index, (void)dtype;
    *device = NULL;
    return error_input(err, "%s", reason);
}
