#include "sim/model/checkpoint/loader.h"

#include "base/memory.h"
#include "base/random.h"
#include "kernels/kernels.h"

#include <math.h>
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

Weight loader_allocate(Loader *loader, DType type, int rows, int columns) {
    Weight weight = {.type = type, .rows = rows, .columns = columns};
    weight.data = take_bytes(loader, rows * weight_row_bytes(&weight));
    weight.scales = take_bytes(loader, (size_t)rows * weight_row_scales(&weight) * sizeof(float));
    return weight;
}

// The type that all the matrix's tensors have, or else fp32, which holds any of them.
static DType stored_type(Loader *loader, const Matrix *matrix) {
    const ModelConfig *config = loader->config;
    if (!loader->checkpoint) {
        return config->fp8 && matrix->role == ROLE_LINEAR ? DTYPE_FP8 : config->stored_type;
    }
    DType type = DTYPE_FP32;
    Slice slice;
    for (int i = 0; i < matrix_slice_count(matrix) && !failed(loader); i++) {
        if (!slice_find(loader->checkpoint, matrix, i, &slice, &loader->failure)) break;
        type = i == 0 || slice.tensor->type == type ? slice.tensor->type : DTYPE_FP32;
    }
    return type;
}

static DType device_type(const DeviceInfo *device, MatrixRole role, DType stored) {
    if (role == ROLE_VECTOR) return DTYPE_FP32;
    bool on_cpu = device->kind == DEVICE_CPU;
    if (stored == DTYPE_FP8 && role == ROLE_LINEAR && (on_cpu || device->dtype == DTYPE_BF16)) {
        return DTYPE_FP8;
    }
    if (on_cpu && stored != DTYPE_FP8) return stored;
    return role == ROLE_ROUTER && stored != DTYPE_BF16 ? DTYPE_FP32 : device->dtype;
}

static void copy_slices(Loader *loader, const Matrix *matrix, Weight rest) {
    Slice slice;
    for (int i = 0; i < matrix_slice_count(matrix); i++) {
        if (!slice_find(loader->checkpoint, matrix, i, &slice, &loader->failure) ||
            !slice_upload(&slice, loader->pool->device, &rest, &loader->failure)) {
            return;
        }
        rest = weight_after(&rest, slice.rows);
    }
}

static void fill_constant(Device *device, const float *to, size_t count, float value) {
    enum { MAX_STEP = 1 << 20 };
    size_t step = count < MAX_STEP ? count : MAX_STEP;
    float *values = NEW(float, step);
    for (size_t i = 0; i < step; i++) values[i] = value;
    for (size_t done = 0; done < count; done += step) {
        size_t part = count - done < step ? count - done : step;
        device_upload(device, (float *)to + done, values, part * sizeof(float));
    }
    free(values);
}

// The values depend on the matrix's name alone, so a part is the same whenever it is loaded.
static void fill_synthetic(Device *device, const Matrix *matrix, const Weight *weight) {
    static const float fp8_deviation = 128; // spreads the codes over most of e4m3's range
    size_t count = (size_t)weight->rows * weight->columns;
    if (matrix->role == ROLE_VECTOR) {
        fill_constant(device, weight->data, count, matrix->synthetic_scale);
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
        .deviation = weight->scales ? fp8_deviation : deviation,
    };
    op_fill_random(device, &fill);
    if (weight->scales) {
        fill_constant(device, weight->scales, (size_t)weight->rows * weight_row_scales(weight),
                      deviation / fp8_deviation);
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
    DType type = device_type(loader->device, matrix->role, stored_type(loader, matrix));
    loader->met_fp8 |= type == DTYPE_FP8;
    count_parameters(loader, matrix);
    Weight weight = loader_allocate(loader, type, matrix_rows(matrix), matrix_columns(matrix));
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
