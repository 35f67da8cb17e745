#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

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

void blas_open(DeviceInfo *info) {
    choose_kernels();
    snprintf(info->libraries, sizeof info->libraries, "%s", openblas_get_config());
}
