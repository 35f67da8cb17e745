#include "tests/support/rig.h"

#include "tests/support/gpu.h"

#include <stdarg.h>
#include <stdio.h>

// Every type reads the guard's bytes as NaN.
enum { GUARD_BYTES = 1024, GUARD_BYTE = 0xff };

struct Guard {
    struct Guard *next;
    const char *data;
};

Rig rig_open(DeviceKind kind, DType type) {
    Error err = {0};
    if (kind == DEVICE_CUDA) need_gpu();
    Rig rig = {.type = type, .gpu = kind == DEVICE_CUDA, .rng = {.key = 1}};
    assert_ok(device_open(&rig.device, kind, 0, type, &err), err);
    rig.pool.device = rig.device;
    return rig;
}

const char *rig_name(const Rig *rig) {
    return !rig->gpu ? "cpu" : rig->type == DTYPE_BF16 ? "cuda bf16" : "cuda fp32";
}

void rig_wait(Rig *rig) {
    Error err = {0};
    device_wait(rig->device);
    if (!device_check(rig->device, &err)) cr_assert_fail("%s: %s", rig_name(rig), err.message);
}

void rig_close(Rig *rig) {
    char intact[GUARD_BYTES];
    memset(intact, GUARD_BYTE, sizeof intact);
    for (const struct Guard *guard = rig->guards; guard; guard = guard->next) {
        if (memcmp(rig_download(rig, guard->data, GUARD_BYTES), intact, GUARD_BYTES) != 0) {
            cr_assert_fail("%s: a write went outside its array", rig_name(rig));
        }
    }
    rig_wait(rig);
    pool_release(&rig->pool);
    device_close(rig->device);
}

void rig_run(void (*body)(Rig *), DeviceKind kind, DType type) {
    Rig rig = rig_open(kind, type);
    body(&rig);
    rig_close(&rig);
}

static void add_guard(Rig *rig, char *data) {
    char pattern[GUARD_BYTES];
    memset(pattern, GUARD_BYTE, sizeof pattern);
    device_upload(rig->device, data, pattern, sizeof pattern);
    struct Guard *guard = HOST_NEW(struct Guard, 1);
    *guard = (struct Guard){rig->guards, data};
    rig->guards = guard;
}

static void *allocate_guarded(Rig *rig, size_t bytes) {
    char *memory = pool_allocate(&rig->pool, bytes + 2 * (size_t)GUARD_BYTES);
    rig_wait(rig);
    add_guard(rig, memory);
    add_guard(rig, memory + GUARD_BYTES + bytes);
    return memory + GUARD_BYTES;
}

void *rig_upload(Rig *rig, const void *data, size_t bytes) {
    void *memory = allocate_guarded(rig, bytes);
    device_upload(rig->device, memory, data, bytes);
    return memory;
}

void *rig_download(Rig *rig, const void *data, size_t bytes) {
    char *copy = HOST_NEW(char, bytes + 1);
    device_download(rig->device, copy, data, bytes);
    rig_wait(rig);
    return copy;
}

void array_store(Rig *rig, Array *array) {
    size_t count = array->rows * array->width;
    void *stored = allocate(count + 1, dtype_size(array->type));
    for (size_t i = 0; i < count; i++) {
        store_from_float(stored, array->type, i, (float)array->values[i]);
        array->values[i] = load_as_float(stored, array->type, i);
    }
    device_upload(rig->device, array->data, stored, count * dtype_size(array->type));
    free(stored);
}

double *array_load(Rig *rig, const Array *array) {
    size_t count = array->rows * array->width;
    const void *stored = rig_download(rig, array->data, count * dtype_size(array->type));
    double *values = HOST_NEW(double, count + 1);
    for (size_t i = 0; i < count; i++) values[i] = load_as_float(stored, array->type, i);
    return values;
}

double random_value(Rng *rng, double deviation) {
    return (2.0 * rng_uniform(rng) - 1) * sqrt(3) * deviation;
}

Array rig_random(Rig *rig, DType type, size_t rows, size_t width, double deviation) {
    Array array = {allocate_guarded(rig, rows * width * dtype_size(type)),
                   HOST_NEW(double, rows *width + 1), type, rows, width};
    for (size_t i = 0; i < rows * width; i++) array.values[i] = random_value(&rig->rng, deviation);
    array_store(rig, &array);
    return array;
}

Array rig_poisoned(Rig *rig, DType type, size_t rows, size_t width) {
    return rig_random(rig, type, rows, width, NAN);
}

void *array_at(const Array *array, size_t column) {
    return (char *)array->data + column * dtype_size(array->type);
}

View array_view(const Array *array, size_t column) {
    return (View){array_at(array, column), (int64_t)array->width};
}

double *array_row(const Array *array, size_t row) {
    return array->values + row * array->width;
}

// FP8 blocks are as high as `rows` allows, up to 8.
TestWeight rig_weight(Rig *rig, DType type, int rows, int columns) {
    const double deviation = 1 / sqrt(columns), code_deviation = type == DTYPE_FP8 ? 64 : 4;
    int block = dtype_traits(type).block;
    Weight weight = {.type = type, .rows = rows, .columns = columns};
    if (!block) {
        Array array = rig_random(rig, type, rows, columns, deviation);
        weight.data = array.data;
        return (TestWeight){weight, array};
    }
    weight.scale_type = type == DTYPE_INT4 ? DTYPE_BF16 : DTYPE_FP32;
    weight.scale_shift = type == DTYPE_FP8 ? __builtin_ctz(rows | 8) : 0;
    Array scales = rig_poisoned(rig, weight.scale_type, 1, weight_scale_count(&weight));
    for (size_t i = 0; i < scales.width; i++) {
        scales.values[i] = (0.5 + rng_uniform(&rig->rng)) * deviation / code_deviation;
    }
    array_store(rig, &scales);
    size_t row_bytes = weight_row_bytes(&weight);
    uint8_t *codes = HOST_NEW(uint8_t, rows * row_bytes);
    Array array = {.values = HOST_NEW(double, (size_t)rows *columns),
                   .type = type,
                   .rows = rows,
                   .width = columns};
    for (int row = 0; row < rows; row++) {
        uint8_t *row_codes = codes + row * row_bytes;
        for (size_t i = 0; type == DTYPE_INT4 && i < row_bytes; i++)
            row_codes[i] = rng_between(&rig->rng, 0, 255);
        for (int i = 0; i < columns; i++) {
            if (type == DTYPE_FP8)
                row_codes[i] = float_to_fp8(random_value(&rig->rng, code_deviation));
            array_row(&array, row)[i] = load_as_float(row_codes, type, i) *
                                        scales.values[weight_first_scale(&weight, row) + i / block];
        }
    }
    weight.data = array.data = rig_upload(rig, codes, rows * row_bytes);
    weight.scales = scales.data;
    return (TestWeight){weight, array};
}

bool rig_takes_weights(const Rig *rig, DType type) {
    return !rig->gpu || type == rig->type || (dtype_traits(type).block && rig->type == DTYPE_BF16);
}

// Written out again, so that it checks the back ends' own rule.
static const double *rounded_to_fp8(double *to, const double *input, const Weight *weight) {
    for (int first = 0; first < weight->columns; first += 128) {
        int end = min_int(first + 128, weight->columns);
        double largest = 1e-10;
        for (int i = first; i < end; i++) largest = fmax(largest, fabs(input[i]));
        float scale = (float)largest * (1.0f / 448);
        if (weight->power_of_two_inputs) scale = (float)exp2(ceil(log2((double)scale)));
        for (int i = first; i < end; i++)
            to[i] = (double)fp8_to_float(float_to_fp8((float)input[i] / scale)) * scale;
    }
    return to;
}

void reference_product(double *output, const TestWeight *weight, int first, int count,
                       const double *input) {
    double *rounded = weight->weight.fp8_inputs ? NEW(double, weight->weight.columns) : NULL;
    if (rounded) input = rounded_to_fp8(rounded, input, &weight->weight);
    for (int i = 0; i < count; i++) {
        const double *row = array_row(&weight->array, first + i);
        double sum = 0;
        for (int column = 0; column < weight->weight.columns; column++) {
            sum += row[column] * input[column];
        }
        output[i] = sum;
    }
    free(rounded);
}

double tolerance_of(DType type) {
    return type == DTYPE_FP32 ? 1e-5 : 1e-2;
}

// NaN if a value is NaN where it should not be, or the reverse.
static double relative_error(const double *actual, const double *expected, size_t count) {
    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        if (expected[i] == ANY_VALUE || (isnan(expected[i]) && isnan(actual[i]))) continue;
        error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        size += expected[i] * expected[i];
    }
    return error == 0 ? 0 : sqrt(error / size);
}

void expect_array(Rig *rig, const Array *array, double tolerance, const char *format, ...) {
    const double *actual = array_load(rig, array);
    size_t wrong = 0, first_wrong = 0;
    double first_error = 0;
    for (size_t row = 0; row < array->rows; row++) {
        double error =
            relative_error(actual + row * array->width, array_row(array, row), array->width);
        if (error <= tolerance || wrong++) continue;
        first_wrong = row;
        first_error = error;
    }
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    cr_expect_eq(wrong, 0, "%s: %s: %zu of %zu rows are wrong; row %zu has relative error %g",
                 rig_name(rig), what, wrong, array->rows, first_wrong, first_error);
}
