#include "sim/model/checkpoint/loader.h"

#include "base/memory.h"
#include "base/random.h"
#include "kernels/convert.h"
#include "kernels/kernels.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static bool failed(const Loader *loader) {
    return loader->failure.kind != ERROR_NONE;
}

bool loader_fills(const Loader *loader) {
    return loader->pool && !failed(loader);
}

static void *take_bytes(Loader *loader, size_t bytes) {
    loader->bytes += bytes;
    if (!loader_fills(loader) || bytes == 0) return NULL;
    void *memory = pool_allocate(loader->pool, bytes);
    if (!memory) device_check(loader->pool->device, &loader->failure);
    return memory;
}

static void take_memory(Loader *loader, Weight *weight) {
    weight->data = take_bytes(loader, weight->rows * weight_row_bytes(weight));
    weight->scales =
        take_bytes(loader, dtype_bytes(weight->scale_type, weight_scale_count(weight)));
}

Weight loader_allocate(Loader *loader, DType type, int rows, int columns) {
    Weight weight = {.type = type, .rows = rows, .columns = columns};
    take_memory(loader, &weight);
    return weight;
}

static bool find_slice(Loader *loader, const Matrix *matrix, int index, Slice *slice) {
    return slice_find(loader->checkpoint, matrix, index, loader->config->quantization.group_size,
                      slice, &loader->failure);
}

// What the config says of a matrix.
static QuantizationKind declared_quantization(const Loader *loader, const Matrix *matrix) {
    const Quantization *quantization = &loader->config->quantization;
    char name[256];
    snprintf(name, sizeof name, "%s%s%s", matrix->scope, matrix->experts ? "0." : "",
             matrix->parts[0].name);
    bool covered = matrix->role == ROLE_LINEAR && quantization_covers(quantization, name);
    return covered ? quantization->kind : QUANTIZATION_NONE;
}

// Gives the weight the types that all the matrix's tensors have, or else fp32, which holds any.
static void take_stored_types(Loader *loader, const Matrix *matrix, Weight *weight) {
    if (!loader->checkpoint) {
        QuantizationKind kind = declared_quantization(loader, matrix);
        weight->scale_type = loader->config->stored_type;
        weight->type = kind == QUANTIZATION_FP8    ? DTYPE_FP8
                       : kind == QUANTIZATION_INT4 ? DTYPE_INT4
                                                   : loader->config->stored_type;
        return;
    }
    Slice slice;
    for (int i = 0; i < matrix_slice_count(matrix) && !failed(loader); i++) {
        if (!find_slice(loader, matrix, i, &slice)) break;
        DType scales = slice.scales ? slice.scales->type : DTYPE_FP32;
        weight->type = i == 0 || slice.type == weight->type ? slice.type : DTYPE_FP32;
        weight->scale_type = i == 0 || scales == weight->scale_type ? scales : DTYPE_FP32;
    }
}

static DType device_type(const DeviceInfo *device, MatrixRole role, DType stored) {
    if (role == ROLE_VECTOR) return DTYPE_FP32;
    bool on_cpu = device->kind == DEVICE_CPU, quantised = dtype_traits(stored).block > 0;
    if (quantised && role == ROLE_LINEAR && (on_cpu || device->dtype == DTYPE_BF16)) return stored;
    if (on_cpu && !quantised) return stored;
    return role == ROLE_ROUTER && stored != DTYPE_BF16 ? DTYPE_FP32 : device->dtype;
}

// The matrix as the device will hold it, with no memory yet.
static Weight describe(Loader *loader, const Matrix *matrix) {
    const ModelConfig *config = loader->config;
    Weight weight = {.rows = matrix_rows(matrix), .columns = matrix_columns(matrix)};
    take_stored_types(loader, matrix, &weight);
    if (weight.type == DTYPE_FP8 && matrix->role == ROLE_LINEAR) {
        loader->met_fp8 = true;
        weight.fp8_inputs = config->options.activations == ACTIVATIONS_FP8;
        weight.power_of_two_inputs = config->quantization.power_of_two_scales;
    }
    weight.type = device_type(loader->device, matrix->role, weight.type);
    if (weight.type == DTYPE_FP8) weight.scale_shift = matrix_fp8_shift(matrix);
    if (weight.type != DTYPE_INT4) {
        weight.scale_type = DTYPE_FP32;
    } else if (loader->device->kind != DEVICE_CPU) {
        weight.scale_type = DTYPE_BF16;
    }
    return weight;
}

static void copy_slices(Loader *loader, const Matrix *matrix, Weight rest) {
    Slice slice;
    for (int i = 0; i < matrix_slice_count(matrix); i++) {
        if (!find_slice(loader, matrix, i, &slice) ||
            !slice_upload(&slice, loader->pool->device, &rest, &loader->failure)) {
            return;
        }
        rest = weight_after(&rest, slice.rows);
    }
}

static void fill_constant(Device *device, const void *to, DType type, size_t count, float value) {
    enum { MAX_STEP = 1 << 20 };
    size_t step = count < MAX_STEP ? count : MAX_STEP, size = dtype_size(type);
    char *values = allocate(step, size);
    store_from_float(values, type, 0, value);
    for (size_t done = 1; done < step; done *= 2) {
        memcpy(values + done * size, values, (step - done < done ? step - done : done) * size);
    }
    for (size_t done = 0; done < count; done += step) {
        size_t part = count - done < step ? count - done : step;
        device_upload(device, (char *)to + done * size, values, part * size);
    }
    free(values);
}

// The values depend on the matrix's name alone, so a part is the same whenever it is loaded.
static void fill_synthetic(Device *device, const Matrix *matrix, const Weight *weight) {
    float code_deviation = weight->type == DTYPE_FP8 ? 128 : 3.75f; // over most of the type's range
    size_t count = weight->rows * weight_row_bytes(weight) * 8 / dtype_traits(weight->type).bits;
    if (matrix->role == ROLE_VECTOR) {
        fill_constant(device, weight->data, DTYPE_FP32, count, matrix->synthetic_scale);
        return;
    }
    const char *name = matrix->parts[0].name;
    float deviation = matrix->synthetic_scale / sqrtf(matrix->columns);
    FillRandomArgs fill = {
        .data = (void *)weight->data,
        .type = weight->type,
        .count = count,
        .key = random_key(hash_bytes(matrix->scope, strlen(matrix->scope)),
                          hash_bytes(name, strlen(name))),
        .deviation = weight->scales ? code_deviation : deviation,
    };
    op_fill_random(device, &fill);
    if (weight->scales) {
        fill_constant(device, weight->scales, weight->scale_type, weight_scale_count(weight),
                      deviation / code_deviation);
    }
}

static void count_parameters(Loader *loader, const Matrix *matrix) {
    int64_t count = (int64_t)matrix_rows(matrix) * matrix_columns(matrix);
    loader->parameters += count;
    if (matrix->experts == 0) return;
    int idle = matrix->experts - loader->config->routing.top_k;
    loader->idle_parameters += count / matrix->experts * idle;
}

Weight loader_place(Loader *loader, const Matrix *matrix) {
    count_parameters(loader, matrix);
    Weight weight = describe(loader, matrix);
    double unsupported_bits = quantization_unsupported_bits(declared_quantization(loader, matrix));
    if (unsupported_bits > 0) { // only `inspect` comes so far
        loader->bytes += (size_t)(unsupported_bits / 8 * weight.rows * weight.columns);
        return weight;
    }
    take_memory(loader, &weight);
    if (!loader_fills(loader)) return weight;
    if (loader->checkpoint) {
        copy_slices(loader, matrix, weight);
    } else {
        fill_synthetic(loader->pool->device, matrix, &weight);
    }
    return weight;
}

bool loader_finish(Loader *loader, Error *err) {
    if (loader_fills(loader)) {
        device_wait(loader->pool->device);
        device_check(loader->pool->device, &loader->failure);
    }
    if (failed(loader)) *err = loader->failure;
    return !failed(loader);
}
