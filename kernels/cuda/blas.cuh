// Matrix products through cuBLAS, which is opened with the device so that the program starts
// without it. They accumulate in fp32, never use TF32, are deterministic and can be captured.
#pragma once

#include "kernels/cuda/device.cuh"

// Row-major. Strides are in elements.
struct CublasMatrix {
    const void *data;
    int64_t stride;
    int64_t batch_stride = 0;
};

// output[rows, outputs] = scale * input[rows, inputs] × weight[outputs, inputs]ᵀ, for each batch.
// Input and weight have the device's type.
struct BlasProduct {
    CublasMatrix input, weight, output;
    int rows, outputs, inputs;
    int batches = 1;
    float scale = 1;
    bool accumulate = false;        // output += ...
    bool fp32_output = false;       // else the device's type
    bool weight_transposed = false; // the weight is stored as [inputs, outputs]
};

void blas_multiply(CudaDevice *device, const BlasProduct &product);

bool blas_open(CudaDevice *device, Error *err);
void blas_close(CudaDevice *device);
int blas_version(const CudaDevice *device); // 10000 * major + 100 * minor + patch
