#include "kernels/cpu/few_rows.h"

#ifdef __x86_64__
#include <immintrin.h>

// Each sum ends with an addition across lanes, which only long rows repay.
enum { MOST_ROWS = 40, LEAST_COLUMNS = 576, GROUP_ROWS = 5 };
#define UNROLLED _Pragma("GCC unroll 8")

#define WIDEN_512(from)                                                                            \
    _mm512_castsi512_ps(                                                                           \
        _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(from))), 16))
#define WIDEN_256(from)                                                                            \
    _mm256_castsi256_ps(                                                                           \
        _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(from))), 16))
#define FOLD_512(sum) (_mm512_castps512_ps256(sum) + _mm512_extractf32x8_ps(sum, 1))
#define FOLD_256(sum) (sum)

__attribute__((target("avx"))) static inline float add_lanes(__m256 lanes) {
    __m128 four = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

// Defines NAME(product, row, output), for ROWS rows and OUTPUTS outputs from there. Rows past the
// last repeat it, and are not stored.
#define DEFINE_GROUP(NAME, INSTRUCTIONS, BITS, ROWS, OUTPUTS)                                      \
    __attribute__((target(INSTRUCTIONS))) static void NAME(const HostProduct *product, int row,    \
                                                           int output) {                           \
        const int64_t columns = product->weight.columns;                                           \
        const uint16_t *weights = (const uint16_t *)product->weight.data + output * columns;       \
        const float *inputs[ROWS];                                                                 \
        __m##BITS sums[ROWS][OUTPUTS], wide[OUTPUTS];                                              \
        UNROLLED for (int r = 0; r < (ROWS); r++) {                                                \
            inputs[r] = row_of(product->input, min_int(row + r, product->rows - 1));               \
            UNROLLED for (int i = 0; i < (OUTPUTS); i++) sums[r][i] = _mm##BITS##_setzero_ps();    \
        }                                                                                          \
        for (int64_t at = 0; at < columns; at += (BITS) / 32) {                                    \
            UNROLLED for (int i = 0; i < (OUTPUTS); i++) {                                         \
                wide[i] = WIDEN_##BITS(weights + i * columns + at);                                \
                if (i % 2 == 0)                                                                    \
                    __builtin_prefetch(weights + (OUTPUTS) * (2 * columns + at) + i * 16);         \
            }                                                                                      \
            UNROLLED for (int r = 0; r < (ROWS); r++) {                                            \
                __m##BITS input = _mm##BITS##_loadu_ps(inputs[r] + at);                            \
                UNROLLED for (int i = 0; i < (OUTPUTS); i++) {                                     \
                    sums[r][i] = _mm##BITS##_fmadd_ps(input, wide[i], sums[r][i]);                 \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
        UNROLLED for (int r = 0; r < (ROWS); r++) {                                                \
            if (row + r >= product->rows) break;                                                   \
            float *to = row_of(product->output, row + r) + output;                                 \
            UNROLLED for (int i = 0; i < (OUTPUTS); i++) {                                         \
                to[i] = add_lanes(FOLD_##BITS(sums[r][i])) + (product->accumulate ? to[i] : 0);    \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_GROUP(wide_group, "avx512f,avx512dq", 512, GROUP_ROWS, 4)
DEFINE_GROUP(wide_pair, "avx512f,avx512dq", 512, 2, 4)
DEFINE_GROUP(narrow_group, "avx2,fma", 256, GROUP_ROWS, 2)
DEFINE_GROUP(narrow_pair, "avx2,fma", 256, 2, 2)

bool multiply_few_rows(const HostProduct *product, int first, int count) {
    const Weight *weight = &product->weight;
    bool wide = __builtin_cpu_supports("avx512dq");
    if (weight->type != DTYPE_BF16 || product->rows > MOST_ROWS ||
        weight->columns < LEAST_COLUMNS || weight->columns % 16 || count % 4 ||
        !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        return false;
    }
    for (int output = first; output < first + count; output += wide ? 4 : 2) {
        for (int row = 0; row < product->rows; row += GROUP_ROWS) {
            if (product->rows - row > 2) {
                (wide ? wide_group : narrow_group)(product, row, output);
            } else {
                (wide ? wide_pair : narrow_pair)(product, row, output);
            }
        }
    }
    return true;
}
#else
bool multiply_few_rows(const HostProduct *product, int first, int count) {
    (void)product, (void)first, (void)count;
    return false;
}
#endif
