// A device for kernel tests: arrays with guards around them, and comparison with float64.
#pragma once

#include "base/memory.h"
#include "base/random.h"
#include "kernels/convert.h"
#include "kernels/kernels.h"
#include "tests/support/scratch.h"

typedef struct {
    Device *device;
    Pool pool;
    DType type; // of activations
    bool gpu;
    Rng rng;
    struct Guard *guards;
} Rig;

// Without a GPU, a CUDA rig skips the test.
Rig rig_open(DeviceKind kind, DType type);
// Fails the test if the device failed, or if anything wrote into a guard.
void rig_close(Rig *rig);
void rig_wait(Rig *rig); // fails the test if the device failed
const char *rig_name(const Rig *rig);

// Defines `name_cpu`, and `name_gpu` for both of the GPU's types. The body that follows takes
// `rig`.
#define TestOnEveryDevice(suite, name)                                                             \
    static void name(Rig *rig);                                                                    \
    Test(suite, name##_cpu) {                                                                      \
        rig_run(name, DEVICE_CPU, DTYPE_FP32);                                                     \
    }                                                                                              \
    Test(suite, name##_gpu) {                                                                      \
        rig_run(name, DEVICE_CUDA, DTYPE_FP32);                                                    \
        rig_run(name, DEVICE_CUDA, DTYPE_BF16);                                                    \
    }                                                                                              \
    static void name(Rig *rig)
void rig_run(void (*body)(Rig *), DeviceKind kind, DType type);

// Host memory, zeroed, that lasts to the end of the test.
#define HOST_NEW(type, count) ((type *)keep_until_exit(NEW(type, count)))

// Device memory with these contents, between guards.
void *rig_upload(Rig *rig, const void *data, size_t bytes);
void *rig_download(Rig *rig, const void *data, size_t bytes); // lasts to the end of the test

typedef struct {
    void *data; // on the device
    double
        *values; // on the host: what was uploaded, exactly. A test turns it into what it expects.
    DType type;
    size_t rows, width;
} Array;

// All NaN, so that a value left unwritten, or wrongly read, shows.
Array rig_poisoned(Rig *rig, DType type, size_t rows, size_t width);
Array rig_random(Rig *rig, DType type, size_t rows, size_t width, double deviation);
// Rounds the host values to the array's type, and uploads them.
void array_store(Rig *rig, Array *array);
double *array_load(Rig *rig, const Array *array);
void *array_at(const Array *array, size_t column); // on the device
View array_view(const Array *array, size_t column);
double *array_row(const Array *array, size_t row); // on the host
double random_value(Rng *rng, double deviation);

// A random weight, whose products have the size of their inputs. `values` has the scales applied.
typedef struct {
    Weight weight;
    Array array;
} TestWeight;

TestWeight rig_weight(Rig *rig, DType type, int rows, int columns);
bool rig_takes_weights(const Rig *rig, DType type);
// output[weight rows first..first + count) = those rows × input, rounded if the weight asks
void reference_product(double *output, const TestWeight *weight, int first, int count,
                       const double *input);

// An expected value that is not compared. An expected NaN means "left as it was poisoned".
#define ANY_VALUE INFINITY
// The relative L2 error that a row may have after a few roundings to `type`.
double tolerance_of(DType type);
// Compares each row on the device with `array->values`. An unexpected NaN fails.
void expect_array(Rig *rig, const Array *array, double tolerance, const char *format, ...)
    PRINTF_LIKE(4);
