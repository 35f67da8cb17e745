// Products whose operands already lie in the caches. OpenBLAS repacks both on every call, which at
// these sizes costs about as much as the arithmetic.
#pragma once

#include "kernels/cpu/blas.h"

// As blas_multiply, but `right` may not be transposed.
void small_multiply(const Gemm *gemm);
