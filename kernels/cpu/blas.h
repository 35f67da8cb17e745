// BlasMatrix products on one thread, through OpenBLAS.
#pragma once

#include "kernels/device.h"

// Row-major. A transposed one is stored as [columns, rows].
typedef struct {
    const float *data;
    int64_t stride;
    bool transposed;
} BlasMatrix;

typedef struct {
    const void *data;
    size_t bytes;
} Region;

// output[rows, columns] = left[rows, depth] × right[depth, columns]
typedef struct {
    BlasMatrix left, right;
    View output;
    int rows, columns, depth;
    bool accumulate;
    Region next; // optional: what the caller reads next, to be prefetched meanwhile
} Gemm;

// Call it from a task: see run_tasks.
void blas_multiply(const Gemm *gemm);
// Picks the kernels for this CPU and names them in `info`. It lowers the number of threads there to
// what OpenBLAS can serve.
bool blas_open(DeviceInfo *info, Error *err);
