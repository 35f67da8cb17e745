#pragma once

#include "kernels/cpu/products.h"

// Outputs `first` to `first + count` of a product of few rows with long bf16 rows of weights, which
// are widened in registers as they stream by. Any other product is left alone, and gives false.
bool multiply_few_rows(const HostProduct *product, int first, int count);
