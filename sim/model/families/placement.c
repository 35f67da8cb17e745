#include "sim/model/families/placement.h"

#include "kernels/convert.h"

#include <math.h>
#include <stdio.h>

NameScope name_scope(const char *outer, const char *inner) {
    NameScope scope;
    snprintf(scope.text, sizeof scope.text, "%s%s", outer, inner);
    return scope;
}

bool has_tensor(const Checkpoint *checkpoint, const char *scope, const char *name) {
    return checkpoint && checkpoint_has(checkpoint, name_scope(scope, name).text);
}

Matrix linear_matrix(const char *scope, const char *name, int rows, int columns) {
    return (Matrix){.scope = scope,
                    .parts = {{.name = name, .rows = rows}},
                    .columns = columns,
                    .role = ROLE_LINEAR,
                    .synthetic_scale = 1};
}

// Synthetic layers add little to the residual stream. Otherwise all tokens' states would grow alike
// with depth, and choose the same experts.
Matrix residual_matrix(const ModelConfig *config, const char *scope, const char *name, int columns,
                       int kept_columns) {
    Matrix matrix = linear_matrix(scope, name, config->hidden, columns);
    matrix.kept_columns = kept_columns;
    matrix.synthetic_scale = 1 / sqrtf(2.0f * (float)config->full_layers);
    return matrix;
}

const float *place_vector(Loader *loader, const char *scope, const char *name, int size,
                          float synthetic_value) {
    Matrix matrix = linear_matrix(scope, name, 1, size);
    matrix.role = ROLE_VECTOR;
    matrix.synthetic_scale = synthetic_value;
    return loader_place(loader, &matrix).data;
}

const float *place_gain(Loader *loader, const char *scope, const char *name, int size) {
    return place_vector(loader, scope, name, size, 1);
}

Weight place_table(Loader *loader, const char *scope, const char *name, bool is_head) {
    const ModelConfig *config = loader->config;
    Matrix matrix = linear_matrix(scope, name, config->vocabulary, config->hidden);
    matrix.role = ROLE_PLAIN;
    if (is_head) matrix.parts[0].kept_rows = config->head_rows;
    if (!is_head && !config->tied_head) matrix.synthetic_scale = sqrtf(config->hidden);
    return loader_place(loader, &matrix);
}

static const StoredTensor *find_values(Loader *loader, const char *scope, const char *name,
                                       int count, bool floats) {
    if (!loader->checkpoint || loader->failure.kind != ERROR_NONE) return NULL;
    const StoredTensor *tensor =
        checkpoint_find(loader->checkpoint, name_scope(scope, name).text, &loader->failure);
    if (!tensor) return NULL;
    bool typed = floats ? tensor->is_float && tensor->type != DTYPE_FP8
                        : string_equals(tensor->type_name, "I64");
    if (typed && tensor->bytes == count * (floats ? dtype_size(tensor->type) : sizeof(int64_t)))
        return tensor;
    error_set(&loader->failure, ERROR_INPUT, "%s: tensor %s must hold exactly %d of type %s",
              tensor->file->path, tensor->name, count, floats ? "BF16, F16 or F32" : "I64");
    return NULL;
}

bool read_floats(Loader *loader, const char *scope, const char *name, int count, float *values) {
    const StoredTensor *tensor = find_values(loader, scope, name, count, true);
    Window window;
    if (!tensor || !window_open(&window, tensor, 0, count, &loader->failure)) return false;
    for (int i = 0; i < count; i++) values[i] = load_as_float(window.data, tensor->type, i);
    window_close(&window);
    return true;
}

bool read_integers(Loader *loader, const char *scope, const char *name, int count,
                   int64_t *values) {
    const StoredTensor *tensor = find_values(loader, scope, name, count, false);
    if (!tensor) return false;
    StoredTensor as_bytes = *tensor;
    as_bytes.type = DTYPE_FP8;
    Window window;
    if (!window_open(&window, &as_bytes, 0, tensor->bytes, &loader->failure)) return false;
    memcpy(values, window.data, tensor->bytes);
    window_close(&window);
    return true;
}
