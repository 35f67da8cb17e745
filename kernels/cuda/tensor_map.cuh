// Describes a tensor to Hopper's copy engine.
#pragma once

#include "kernels/cuda/device.cuh"

#include <cuda.h>

// Innermost first. A box lands in shared memory with zeros for what lies outside the tensor.
struct TensorShape {
    CUtensorMapDataType type;
    cuuint64_t sizes[4], byte_strides[3];
    cuuint32_t box[4];
    CUtensorMapL2promotion fetched; // from memory at a time
    CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
};

// The function comes from the driver at run time, so that the program starts without one.
inline bool encode_tensor_map(CudaDevice *device, CUtensorMap *map, const void *data,
                              const TensorShape &shape) {
    static const auto encode = [] {
        const char *name = "cuTensorMapEncodeTiled";
        void *function = nullptr;
#if CUDART_VERSION >= 12050
        cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
        cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
        return (decltype(&cuTensorMapEncodeTiled))function;
    }();
    const cuuint32_t steps[] = {1, 1, 1, 1};
    CUresult status = CUDA_ERROR_NOT_FOUND;
    if (encode) {
        status = encode(map, shape.type, 4, (void *)data, shape.sizes, shape.byte_strides,
                        shape.box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, shape.swizzle,
                        shape.fetched, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    }
    if (status != CUDA_SUCCESS)
        device_fail(device, "cuTensorMapEncodeTiled: error %d", (int)status);
    return status == CUDA_SUCCESS;
}
