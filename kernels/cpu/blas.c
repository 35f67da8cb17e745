#include "kernels/cpu/blas.h"

#include "base/text.h"
#include "kernels/cpu/host.h"

#include <cblas.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { MAX_THREADS = 64 }; // OpenBLAS has buffers for a limited number of callers at once
#define BUFFER_BYTES ((size_t)129 << 20)

void blas_multiply(const Gemm *gemm) {
    cblas_sgemm(CblasRowMajor, gemm->left.transposed ? CblasTrans : CblasNoTrans,
                gemm->right.transposed ? CblasTrans : CblasNoTrans, gemm->rows, gemm->columns,
                gemm->depth, 1, gemm->left.data, gemm->left.stride, gemm->right.data,
                gemm->right.stride, gemm->accumulate, gemm->output.data, gemm->output.stride);
}

// OpenBLAS picks kernels by CPU model, and gives a model newer than itself those of an old one.
// Returns the family that this CPU's instructions allow, if the present one is narrower.
static const char *wider_kernels(void) {
#ifdef __x86_64__
    const char *present = openblas_get_corename();
    bool fallback = strcasecmp(present, "Prescott") == 0 || strcasecmp(present, "Barcelona") == 0;
    bool avx2 = strcasecmp(present, "Haswell") == 0 || strcasecmp(present, "Zen") == 0;
    if ((fallback || avx2) && __builtin_cpu_supports("avx512vl")) return "SkylakeX";
    if (fallback && __builtin_cpu_supports("avx2")) return "Haswell";
#endif
    return NULL;
}

void blas_restart_for_wider_kernels(char **argv) {
    static const char variable[] = "OPENBLAS_CORETYPE";
    const char *family = wider_kernels();
    if (!family || getenv(variable) || setenv(variable, family, 1) != 0) return;
    execv((const char *)getauxval(AT_EXECFN), argv); // NOLINT(performance-no-int-to-ptr)
}

// Each thread goes on until all have made a product, so that they need their buffers at once.
static void multiply_on_all(int threads) {
    enum { SIDE = 128 }; // a smaller product takes no buffer
    atomic_int finished = 0;
    (void)threads; // the linter does not read the pragma
#pragma omp parallel num_threads(threads)
    {
        omp_set_num_threads(1);
        float zeros[SIDE * SIDE] = {0}, output[SIDE * SIDE];
        BlasMatrix factor = {.data = zeros, .stride = SIDE};
        Gemm gemm = {factor, factor, {output, SIDE}, .rows = SIDE, .columns = SIDE, .depth = SIDE};
        blas_multiply(&gemm);
        finished++;
        while (finished < omp_get_num_threads()) blas_multiply(&gemm);
    }
}

// OpenBLAS maps a buffer when a thread first needs one, and retries for ever if it cannot. So under
// a limit they are mapped now, which also keeps them out of the free memory that a run counts on.
static bool map_buffers(int threads, Error *err) {
    static bool mapped; // OpenBLAS keeps them until the process ends
    size_t left = host_mappable_bytes();
    if (left == SIZE_MAX) return true;
    if (!mapped && left < BUFFER_BYTES) {
        return error_run(err, "OpenBLAS needs %s of memory, but ulimit -v or -d leaves %s",
                         byte_size(BUFFER_BYTES).text, byte_size(left).text);
    }
    multiply_on_all(threads);
    mapped = true;
    return true;
}

bool blas_open(DeviceInfo *info, Error *err) {
    snprintf(info->libraries, sizeof info->libraries, "%s", openblas_get_config());
    info->processors = min_int(info->processors, MAX_THREADS);
    return map_buffers(info->processors, err);
}
