// Products whose operands already lie in the caches. OpenBLAS repacks both on every call, which at
// the sizes of attention costs about as much as the arithmetic.
#pragma once

#include "kernels/cpu/blas.h"

// As blas_multiply, but `right` may not be transposed.
void small_multiply(const Gemm *gemm);
// to[column, row] = factor * from[row, column]
void transpose(View to, Matrix from, int rows, int columns, float factor);
