#include "kernels/cpu/small_product.h"

#include "kernels/cpu/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { TILE_ROWS = 6 };
#define UNROLLED _Pragma("GCC unroll 24")

// Defines NAME(gemm, column), which multiplies VECTORS vectors of columns from there, with a tile
// of sums in registers. Rows past the last repeat it, and are not stored.
#define DEFINE_STRIP(NAME, INSTRUCTIONS, BITS, VECTORS)                                            \
    __attribute__((target(INSTRUCTIONS))) static void NAME(const Gemm *gemm, int column) {         \
        const int64_t lanes = (BITS) / 32, stride = gemm->left.stride;                             \
        const int64_t row_step = gemm->left.transposed ? 1 : stride;                               \
        const int64_t depth_step = gemm->left.transposed ? stride : 1;                             \
        const char *next = gemm->next.data ? gemm->next.data : (const void *)gemm;                 \
        const size_t next_step =                                                                   \
            gemm->next.bytes / (divide_up(gemm->rows, TILE_ROWS) * gemm->depth);                   \
        for (int first = 0; first < gemm->rows; first += TILE_ROWS) {                              \
            const float *left[TILE_ROWS], *right = gemm->right.data + column;                      \
            __m##BITS sums[TILE_ROWS][VECTORS], loaded[VECTORS];                                   \
            UNROLLED for (int row = 0; row < TILE_ROWS; row++) {                                   \
                left[row] = gemm->left.data + min_int(first + row, gemm->rows - 1) * row_step;     \
                UNROLLED for (int i = 0; i < (VECTORS); i++) sums[row][i] =                        \
                    _mm##BITS##_setzero_ps();                                                      \
            }                                                                                      \
            for (int64_t at = 0, end = gemm->depth * depth_step; at < end; at += depth_step) {     \
                UNROLLED for (int i = 0; i < (VECTORS); i++) {                                     \
                    loaded[i] = _mm##BITS##_loadu_ps(right + i * lanes);                           \
                }                                                                                  \
                __builtin_prefetch(next, 0, 2);                                                    \
                next += next_step;                                                                 \
                right += gemm->right.stride;                                                       \
                UNROLLED for (int row = 0; row < TILE_ROWS; row++) {                               \
                    __m##BITS factor = _mm##BITS##_set1_ps(left[row][at]);                         \
                    UNROLLED for (int i = 0; i < (VECTORS); i++) {                                 \
                        sums[row][i] = _mm##BITS##_fmadd_ps(factor, loaded[i], sums[row][i]);      \
                    }                                                                              \
                }                                                                                  \
            }                                                                                      \
            UNROLLED for (int row = 0; row < TILE_ROWS; row++) {                                   \
                if (first + row >= gemm->rows) break;                                              \
                float *to = row_of(gemm->output, first + row) + column;                            \
                UNROLLED for (int i = 0; i < (VECTORS); i++, to += lanes) {                        \
                    if (gemm->accumulate) sums[row][i] += _mm##BITS##_loadu_ps(to);                \
                    _mm##BITS##_storeu_ps(to, sums[row][i]);                                       \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_STRIP(strip_of_64, "avx512f", 512, 4)
DEFINE_STRIP(strip_of_32, "avx512f", 512, 2)
DEFINE_STRIP(wide_strip_of_16, "avx512f", 512, 1)
DEFINE_STRIP(strip_of_16, "avx,fma", 256, 2)
DEFINE_STRIP(strip_of_8, "avx,fma", 256, 1)

// Returns the number of columns done.
static int multiply_strips(const Gemm *gemm) {
    int done = 0;
    if (__builtin_cpu_supports("avx512f")) {
        for (; gemm->columns - done >= 64; done += 64) strip_of_64(gemm, done);
        for (; gemm->columns - done >= 32; done += 32) strip_of_32(gemm, done);
        for (; gemm->columns - done >= 16; done += 16) wide_strip_of_16(gemm, done);
    }
    if (__builtin_cpu_supports("fma")) {
        for (; gemm->columns - done >= 16; done += 16) strip_of_16(gemm, done);
        for (; gemm->columns - done >= 8; done += 8) strip_of_8(gemm, done);
    }
    return done;
}
#else
static int multiply_strips(const Gemm *gemm) {
    (void)gemm;
    return 0;
}
#endif

void small_multiply(const Gemm *gemm) {
    int done = multiply_strips(gemm);
    if (done == gemm->columns) return;
    Gemm rest = *gemm;
    rest.right.data += done;
    rest.output.data = row_of(gemm->output, 0) + done;
    rest.columns -= done;
    blas_multiply(&rest);
}
