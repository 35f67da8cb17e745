#include "kernels/cpu/blas.h"

#include "base/text.h"
#include "kernels/cpu/host.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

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

// The choice is read from the environment when the library loads, so it has to be made again.
static void choose_kernels(void) {
    static const char variable[] = "OPENBLAS_CORETYPE";
    const char *family = wider_kernels();
    void (*forget)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "gotoblas_dynamic_quit");
    void (*choose)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "gotoblas_dynamic_init");
    if (!family || !forget || !choose || getenv(variable)) return;
    setenv(variable, family, 1);
    forget();
    choose();
    unsetenv(variable);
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
    void *(*take)(int) = (void *(*)(int))dlsym(RTLD_DEFAULT, "blas_memory_alloc");
    void (*give_back)(void *) = (void (*)(void *))dlsym(RTLD_DEFAULT, "blas_memory_free");
    if (!take || !give_back) return true;
    void *buffers[MAX_THREADS];
    for (int i = 0; i < threads; i++) buffers[i] = take(0);
    for (int i = 0; i < threads; i++) give_back(buffers[i]);
    mapped = true;
    return true;
}

bool blas_open(DeviceInfo *info, Error *err) {
    choose_kernels();
    snprintf(info->libraries, sizeof info->libraries, "%s", openblas_get_config());
    info->processors = min_int(info->processors, MAX_THREADS);
    return map_buffers(info->processors, err);
}
