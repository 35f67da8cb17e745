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
// OpenBLAS reads its choice of kernels from the environment as it loads. So where it took narrower
// ones than this CPU has, the program starts again with that set. Call it first in main.
void blas_restart_for_wider_kernels(char **argv);
// Names the kernels in `info`, and lowers the number of threads there to what OpenBLAS can serve.
bool blas_open(DeviceInfo *info, Error *err);
