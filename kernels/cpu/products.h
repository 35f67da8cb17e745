// Products with weights of any stored type, split over the threads.
#pragma once

#include "kernels/cpu/cpu.h"

// output = input × weightᵀ
typedef struct {
    View input, output;
    Weight weight;
    int rows;
    bool accumulate;
} HostProduct;

// Independent products, run together so that small ones share the threads too.
void run_products(CpuDevice *device, const HostProduct *products, int count);
size_t product_thread_bytes(void);

// BlasMatrix `index` of `count` that are stacked in `stack`.
Weight weight_in_stack(Weight stack, int index, int count);
