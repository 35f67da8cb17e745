#include "sim/model/checkpoint/matrix.h"

#include "base/text.h"
#include "kernels/convert.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_NAME_BYTES = 256, WINDOW_ELEMENTS = 2 << 20 };

static int part_count(const Matrix *matrix) {
    return matrix->parts[2].name ? 3 : matrix->parts[1].name ? 2 : 1;
}

static int kept_rows(const MatrixPart *part) {
    return part->kept_rows ? part->kept_rows : part->rows;
}

int matrix_rows(const Matrix *matrix) {
    int rows = 0;
    for (int i = 0; i < part_count(matrix); i++) rows += kept_rows(&matrix->parts[i]);
    return rows * max_int(matrix->experts, 1);
}

int matrix_columns(const Matrix *matrix) {
    return matrix->kept_columns ? matrix->kept_columns : matrix->columns;
}

int matrix_slice_count(const Matrix *matrix) {
    return part_count(matrix) * max_int(matrix->experts, 1);
}

size_t weight_row_bytes(const Weight *weight) {
    return (size_t)weight->columns * dtype_size(weight->type);
}

int weight_row_scales(const Weight *weight) {
    return weight->type == DTYPE_FP8 ? divide_up(weight->columns, FP8_BLOCK) : 0;
}

Weight weight_after(const Weight *weight, int rows) {
    Weight rest = *weight;
    rest.rows -= rows;
    rest.data = (const char *)weight->data + (size_t)rows * weight_row_bytes(weight);
    if (rest.scales) rest.scales += (size_t)rows * weight_row_scales(weight);
    return rest;
}

static void append_shape(Text *text, const int64_t *shape, int rank) {
    text_append(text, "[");
    for (int axis = 0; axis < rank; axis++) {
        text_printf(text, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    }
    text_append(text, "]");
}

static bool check_shape(const StoredTensor *tensor, const int64_t *shape, int rank, Error *err) {
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0)
        return true;
    Text shapes = {0};
    append_shape(&shapes, tensor->shape, tensor->rank);
    text_append(&shapes, ", but config.json implies ");
    append_shape(&shapes, shape, rank);
    error_set(err, ERROR_INPUT, "has the shape %s", shapes.data);
    text_free(&shapes);
    return false;
}

// `shape` is [experts, rows, columns], of which the tensor has the last `rank`.
static const StoredTensor *find_checked(Checkpoint *checkpoint, const char *name,
                                        const int64_t shape[3], int rank, bool may_be_fp8,
                                        Error *err) {
    const StoredTensor *tensor = checkpoint_find(checkpoint, name, err);
    if (!tensor) return NULL;
    if (!tensor->is_float || (tensor->type == DTYPE_FP8 && !may_be_fp8)) {
        error_set(err, ERROR_INPUT, "has the type %s, not BF16, F16, F32%s", tensor->type_name,
                  may_be_fp8 ? " or F8_E4M3" : "");
    } else if (check_shape(tensor, shape + 3 - rank, rank, err)) {
        return tensor;
    }
    error_add_place(err, "%s: tensor %s", tensor->file->path, name);
    return NULL;
}

static bool find_tensors(Checkpoint *checkpoint, const char *name, const int64_t shape[3], int rank,
                         Slice *slice, Error *err) {
    slice->tensor = find_checked(checkpoint, name, shape, rank, rank > 1, err);
    if (!slice->tensor) return false;
    if (slice->tensor->type != DTYPE_FP8) return true;
    char scales[MAX_NAME_BYTES + sizeof "_scale_inv"];
    snprintf(scales, sizeof scales, "%s_scale_inv", name);
    int64_t blocks[3] = {shape[0], divide_up(shape[1], FP8_BLOCK), divide_up(shape[2], FP8_BLOCK)};
    slice->scales = find_checked(checkpoint, scales, blocks, rank, false, err);
    return slice->scales != NULL;
}

bool slice_find(Checkpoint *checkpoint, const Matrix *matrix, int index, Slice *slice, Error *err) {
    int expert = index / part_count(matrix), part_index = index % part_count(matrix);
    const MatrixPart *part = &matrix->parts[part_index];
    *slice = (Slice){.rows = kept_rows(part), .columns = matrix->columns};
    int64_t shape[3] = {matrix->experts, part->rows, matrix->columns};
    char name[MAX_NAME_BYTES];
    if (matrix->experts == 0) {
        snprintf(name, sizeof name, "%s%s", matrix->scope, part->name);
        return find_tensors(checkpoint, name, shape, matrix->role == ROLE_VECTOR ? 1 : 2, slice,
                            err);
    }
    snprintf(name, sizeof name, "%s%s", matrix->scope, matrix->fused_name);
    if (checkpoint_has(checkpoint, name)) {
        slice->expert = expert;
        slice->first_row = part_index * matrix->parts[0].rows;
        shape[1] = matrix->parts[0].rows + matrix->parts[1].rows;
        return find_tensors(checkpoint, name, shape, 3, slice, err);
    }
    snprintf(name, sizeof name, "%s%d.%s", matrix->scope, expert, part->name);
    return find_tensors(checkpoint, name, shape, 2, slice, err);
}

// The index of the first element of a row, in the slice's tensor or in its scales.
static size_t row_start(const Slice *slice, const StoredTensor *tensor, int row) {
    size_t rows_before = tensor->rank == 3 ? (size_t)slice->expert * tensor->shape[1] : 0;
    return (rows_before + row) * tensor->shape[tensor->rank - 1];
}

// A checkpoint has a scale per block; a Weight has one per row and block of columns, so that
// tensors of any height can be stacked.
static bool read_row_scales(const Slice *slice, int first_row, int rows, float *scales,
                            Error *err) {
    size_t width = divide_up(slice->columns, FP8_BLOCK);
    int first_block = first_row / FP8_BLOCK;
    size_t blocks = divide_up(first_row + rows, FP8_BLOCK) - first_block;
    Window window;
    const StoredTensor *stored = slice->scales;
    if (!window_open(&window, stored, row_start(slice, stored, first_block), blocks * width, err)) {
        return false;
    }
    for (int row = 0; row < rows; row++) {
        size_t block = (first_row + row) / FP8_BLOCK - first_block;
        const char *source = (const char *)window.data + block * width * dtype_size(stored->type);
        convert_to_floats(scales + row * width, source, stored->type, width);
    }
    window_close(&window);
    for (size_t i = 0; i < rows * width; i++) {
        if (fabsf(scales[i]) < FP8_SCALE_LIMIT) continue;
        return error_input(err, "%s: %s holds the scale %g, but scales must be below %d",
                           stored->file->path, stored->name, scales[i], FP8_SCALE_LIMIT);
    }
    return true;
}

// Uploads the first `kept` bytes of each row, by way of `spare`, which whole rows do not need.
static void upload_cut(Device *device, const void *to, const void *from, int rows, size_t row_bytes,
                       size_t kept, void *spare) {
    bool cuts = spare && kept < row_bytes;
    for (int row = 0; cuts && row < rows; row++) {
        memcpy((char *)spare + row * kept, (const char *)from + row * row_bytes, kept);
    }
    device_upload(device, (void *)to, cuts ? spare : from, rows * kept);
}

// Host memory for one window's rows.
typedef struct {
    float *scales, *floats;
    void *packed;
} Workspace;

static void upload_rows(Device *device, const Weight *from, const Weight *to,
                        const Workspace *work) {
    size_t row_bytes = weight_row_bytes(to);
    if (from->type == to->type) {
        upload_cut(device, to->data, from->data, from->rows, weight_row_bytes(from), row_bytes,
                   work->packed);
        if (!from->scales) return;
        upload_cut(device, to->scales, from->scales, from->rows,
                   weight_row_scales(from) * sizeof(float), weight_row_scales(to) * sizeof(float),
                   work->packed);
        return;
    }
#pragma omp parallel for if ((size_t)from->rows * from->columns > WINDOW_ELEMENTS / 4)
    for (int row = 0; row < from->rows; row++) {
        float *floats = work->floats + (size_t)row * from->columns;
        weight_rows_to_floats(floats, from, row, 1);
        convert_from_floats((char *)work->packed + row * row_bytes, to->type, floats, to->columns);
    }
    device_upload(device, (void *)to->data, work->packed, from->rows * row_bytes);
}

bool slice_upload(const Slice *slice, Device *device, const Weight *to, Error *err) {
    const StoredTensor *tensor = slice->tensor;
    int step = min_int(max_int(WINDOW_ELEMENTS / slice->columns, 1), slice->rows);
    size_t elements = (size_t)step * slice->columns;
    bool repacks = tensor->type != to->type || to->columns != slice->columns;
    Workspace work = {
        .scales = slice->scales ? NEW(float, step *divide_up(slice->columns, FP8_BLOCK)) : NULL,
        .floats = tensor->type != to->type ? NEW(float, elements) : NULL,
        .packed = repacks ? NEW(float, elements) : NULL,
    };
    bool ok = true;
    for (int done = 0; ok && done < slice->rows; done += step) {
        int row = slice->first_row + done, rows = min_int(step, slice->rows - done);
        Window window;
        ok = window_open(&window, tensor, row_start(slice, tensor, row),
                         (size_t)rows * slice->columns, err) &&
             (!slice->scales || read_row_scales(slice, row, rows, work.scales, err));
        Weight from = {.data = window.data,
                       .scales = work.scales,
                       .type = tensor->type,
                       .rows = rows,
                       .columns = slice->columns};
        Weight rest = weight_after(to, done);
        if (ok) upload_rows(device, &from, &rest, &work);
        window_close(&window);
    }
    free(work.scales);
    free(work.floats);
    free(work.packed);
    return ok;
}
