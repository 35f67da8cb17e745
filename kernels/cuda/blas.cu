#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/runtime/library.cuh"

#include <cublas_v2.h>

// Spelt out, because C++ sees several overloads of the name.
using BatchedGemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                   int, const void *, const void *, cudaDataType, int, long long,
                                   const void *, cudaDataType, int, long long, const void *, void *,
                                   cudaDataType, int, long long, int, cublasComputeType_t,
                                   cublasGemmAlgo_t);

struct Blas {
    decltype(cublasCreate_v2) *create;
    decltype(cublasDestroy_v2) *destroy;
    decltype(cublasSetStream_v2) *set_stream;
    decltype(cublasSetWorkspace_v2) *set_workspace;
    decltype(cublasSetMathMode) *set_math_mode;
    decltype(cublasGetVersion_v2) *get_version;
    decltype(cublasGetStatusString) *status_string;
    BatchedGemm *gemm;
    cublasHandle_t handle;
    void *workspace; // ours, so that cuBLAS allocates nothing inside a graph
    int version;
};

constexpr size_t WORKSPACE_BYTES = 32 << 20; // NVIDIA's advice for Hopper

static bool find_functions(Blas *blas) {
    void *library = toolkit_library_open("cublas", CUBLAS_VER_MAJOR);
    return library && find_function(library, "cublasCreate_v2", blas->create) &&
           find_function(library, "cublasDestroy_v2", blas->destroy) &&
           find_function(library, "cublasSetStream_v2", blas->set_stream) &&
           find_function(library, "cublasSetWorkspace_v2", blas->set_workspace) &&
           find_function(library, "cublasSetMathMode", blas->set_math_mode) &&
           find_function(library, "cublasGetVersion_v2", blas->get_version) &&
           find_function(library, "cublasGetStatusString", blas->status_string) &&
           find_function(library, "cublasGemmStridedBatchedEx", blas->gemm);
}

static bool blas_ok(CudaDevice *device, cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return true;
    device_fail(device, "cuBLAS: %s", device->blas->status_string(status));
    return false;
}

bool blas_open(CudaDevice *device, Error *err) {
    Blas *blas = device->blas = new Blas{};
    if (!find_functions(blas)) {
        return error_run(err, "cannot load cuBLAS (%s); set CUDA_HOME to the CUDA %d Toolkit",
                         dlerror(), CUBLAS_VER_MAJOR);
    }
    auto sums_in_fp32 = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (cuda_ok(device, cudaMalloc(&blas->workspace, WORKSPACE_BYTES), "cuBLAS workspace") &&
        blas_ok(device, blas->create(&blas->handle))) {
        blas_ok(device, blas->set_stream(blas->handle, device->stream));
        blas_ok(device, blas->set_workspace(blas->handle, blas->workspace, WORKSPACE_BYTES));
        blas_ok(device, blas->set_math_mode(blas->handle, sums_in_fp32));
        blas_ok(device, blas->get_version(blas->handle, &blas->version));
    }
    return device_check(device, err);
}

void blas_close(CudaDevice *device) {
    Blas *blas = device->blas;
    if (!blas) return;
    if (blas->handle) blas->destroy(blas->handle);
    cudaFree(blas->workspace);
    delete blas;
    device->blas = nullptr;
}

int blas_version(const CudaDevice *device) {
    return device->blas->version;
}

// cuBLAS is column-major, so it is asked for outputᵀ = weight × inputᵀ.
void blas_multiply(CudaDevice *device, const BlasProduct &product) {
    if (product.rows == 0 || product.outputs == 0 || product.batches == 0) return;
    bool fp32 = device->info.dtype == DTYPE_FP32;
    cudaDataType type = fp32 ? CUDA_R_32F : CUDA_R_16BF;
    // Pedantic keeps TF32 off whatever the environment asks for.
    cublasComputeType_t compute = fp32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F;
    const CublasMatrix &weight = product.weight, &input = product.input, &output = product.output;
    float kept = product.accumulate ? 1 : 0;
    profile_enter(device, "cublas");
    blas_ok(device,
            device->blas->gemm(
                device->blas->handle, product.weight_transposed ? CUBLAS_OP_N : CUBLAS_OP_T,
                CUBLAS_OP_N, product.outputs, product.rows, product.inputs, &product.scale,
                weight.data, type, (int)weight.stride, weight.batch_stride, input.data, type,
                (int)input.stride, input.batch_stride, &kept, const_cast<void *>(output.data),
                product.fp32_output ? CUDA_R_32F : type, (int)output.stride, output.batch_stride,
                product.batches, compute, CUBLAS_GEMM_DEFAULT));
    profile_leave(device);
}
