#include "kernels/cpu/transpose.h"

#include "kernels/vectorize.h"

enum { SIDE = 8 };
typedef float Line __attribute__((vector_size(SIDE * sizeof(float)), aligned(4), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int Order __attribute__((vector_size(SIDE * sizeof(int))));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Order){__VA_ARGS__})
#endif

// Interleaving each half of four lines twice transposes both 4×4 blocks; then two blocks swap.
static inline __attribute__((always_inline)) void transpose_block(float *to, int64_t to_stride,
                                                                  const float *from,
                                                                  int64_t from_stride,
                                                                  float factor) {
    Line a[SIDE], b[SIDE];
#pragma GCC unroll 8
    for (int i = 0; i < SIDE; i++) a[i] = factor * *(const Line *)(from + i * from_stride);
#pragma GCC unroll 4
    for (int i = 0; i < SIDE; i += 2) {
        b[i] = SHUFFLE(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        b[i + 1] = SHUFFLE(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < SIDE; i += 2) {
        int source = i / 4 * 4 + i / 2 % 2;
        a[i] = SHUFFLE(b[source], b[source + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        a[i + 1] = SHUFFLE(b[source], b[source + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < SIDE / 2; i++) {
        *(Line *)(to + i * to_stride) = SHUFFLE(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        *(Line *)(to + (i + 4) * to_stride) = SHUFFLE(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

VECTORIZED void transpose(View to, BlasMatrix from, int rows, int columns, float factor) {
    int whole_rows = rows / SIDE * SIDE, whole_columns = columns / SIDE * SIDE;
    float *output = to.data;
    for (int column = 0; column < whole_columns; column += SIDE) {
        for (int row = 0; row < whole_rows; row += SIDE) {
            transpose_block(output + column * to.stride + row, to.stride,
                            from.data + row * from.stride + column, from.stride, factor);
        }
    }
    for (int row = 0; row < rows; row++) {
        for (int column = row < whole_rows ? whole_columns : 0; column < columns; column++) {
            output[column * to.stride + row] = factor * from.data[row * from.stride + column];
        }
    }
}
