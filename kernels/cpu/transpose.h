#pragma once

#include "kernels/cpu/blas.h"

// to[column, row] = factor * from[row, column]
void transpose(View to, BlasMatrix from, int rows, int columns, float factor);
