// What a header needs in order to serve both C11 and CUDA C++.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define BEGIN_C_LINKAGE extern "C" {
#define END_C_LINKAGE }
#else
#define BEGIN_C_LINKAGE
#define END_C_LINKAGE
#endif

#ifdef __CUDACC__
#define HOST_AND_DEVICE static inline __host__ __device__
#else
#define HOST_AND_DEVICE static inline
#endif

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

HOST_AND_DEVICE int min_int(int a, int b) {
    return a < b ? a : b;
}

HOST_AND_DEVICE int max_int(int a, int b) {
    return a > b ? a : b;
}

HOST_AND_DEVICE int divide_up(int value, int step) {
    return (value + step - 1) / step;
}

HOST_AND_DEVICE int round_up(int value, int step) {
    return divide_up(value, step) * step;
}
