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

int matrix_fp8_shift(const Matrix *matrix) {
    unsigned edges = FP8_BLOCK | (matrix->experts ? matrix->parts[0].rows : 0); // as they are fused
    for (int i = 0; i < part_count(matrix); i++) edges |= kept_rows(&matrix->parts[i]);
    return __builtin_ctz(edges);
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

typedef enum { WANT_FLOAT, WANT_FLOAT_OR_FP8, WANT_PACKED } WantedType;

// `shape` is [experts, rows, columns], of which the tensor has the last `rank`.
static const StoredTensor *find_checked(Checkpoint *checkpoint, const char *stem,
                                        const char *suffix, const int64_t shape[3], int rank,
                                        WantedType wanted, Error *err) {
    static const char *const names[] = {[WANT_FLOAT] = "BF16, F16, F32",
                                        [WANT_FLOAT_OR_FP8] = "BF16, F16, F32 or F8_E4M3",
                                        [WANT_PACKED] = "I32"};
    char name[2 * MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    const StoredTensor *tensor = checkpoint_find(checkpoint, name, err);
    if (!tensor) return NULL;
    bool is_float = tensor->is_float && (tensor->type != DTYPE_FP8 || wanted == WANT_FLOAT_OR_FP8);
    if (!(wanted == WANT_PACKED ? tensor->is_packed : is_float)) {
        error_set(err, ERROR_INPUT, "has the type %s, not %s", tensor->type_name, names[wanted]);
    } else if (check_shape(tensor, shape + 3 - rank, rank, err)) {
        return tensor;
    }
    error_add_place(err, "%s: tensor %s", tensor->file->path, name);
    return NULL;
}

static bool has_suffixed(const Checkpoint *checkpoint, const char *stem, const char *suffix) {
    char name[2 * MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return checkpoint_has(checkpoint, name);
}

// An FP8 weight has NAME_scale_inv; an INT4 one is NAME_packed, with NAME_scale.
static bool find_tensors(Checkpoint *checkpoint, const char *name, const int64_t shape[3], int rank,
                         int int4_group, Slice *slice, Error *err) {
    enum { WORD_WEIGHTS = 8 };
    bool packed = int4_group && rank > 1 && has_suffixed(checkpoint, name, "_packed");
    int64_t words[3] = {shape[0], shape[1], divide_up(shape[2], WORD_WEIGHTS)};
    slice->tensor = packed
                        ? find_checked(checkpoint, name, "_packed", words, rank, WANT_PACKED, err)
                        : find_checked(checkpoint, name, "", shape, rank,
                                       rank > 1 ? WANT_FLOAT_OR_FP8 : WANT_FLOAT, err);
    if (!slice->tensor) return false;
    slice->type = packed ? DTYPE_INT4 : slice->tensor->type;
    if (!dtype_traits(slice->type).block) return true;
    if (packed) slice->columns = round_up(slice->columns, WORD_WEIGHTS);
    slice->block_rows = packed ? 1 : FP8_BLOCK;
    slice->block_columns = packed ? int4_group : FP8_BLOCK;
    int64_t blocks[3] = {shape[0], divide_up(shape[1], slice->block_rows),
                         divide_up(shape[2], slice->block_columns)};
    slice->scales = find_checked(checkpoint, name, packed ? "_scale" : "_scale_inv", blocks, rank,
                                 WANT_FLOAT, err);
    return slice->scales != NULL;
}

bool slice_find(Checkpoint *checkpoint, const Matrix *matrix, int index, int int4_group,
                Slice *slice, Error *err) {
    int expert = index / part_count(matrix), part_index = index % part_count(matrix);
    const MatrixPart *part = &matrix->parts[part_index];
    *slice = (Slice){.rows = kept_rows(part), .columns = matrix->columns};
    int64_t shape[3] = {matrix->experts, part->rows, matrix->columns};
    char name[MAX_NAME_BYTES];
    if (matrix->experts == 0) {
        snprintf(name, sizeof name, "%s%s", matrix->scope, part->name);
        return find_tensors(checkpoint, name, shape, matrix->role == ROLE_VECTOR ? 1 : 2,
                            int4_group, slice, err);
    }
    snprintf(name, sizeof name, "%s%s", matrix->scope, matrix->fused_name);
    if (checkpoint_has(checkpoint, name) || has_suffixed(checkpoint, name, "_packed")) {
        slice->expert = expert;
        slice->first_row = part_index * matrix->parts[0].rows;
        shape[1] = matrix->parts[0].rows + matrix->parts[1].rows;
        return find_tensors(checkpoint, name, shape, 3, int4_group, slice, err);
    }
    snprintf(name, sizeof name, "%s%d.%s", matrix->scope, expert, part->name);
    return find_tensors(checkpoint, name, shape, 2, int4_group, slice, err);
}

// The index of the first element of a row, in the slice's tensor or in its scales.
static size_t row_start(const Slice *slice, const StoredTensor *tensor, int row) {
    size_t rows_before = tensor->rank == 3 ? (size_t)slice->expert * tensor->shape[1] : 0;
    return (rows_before + row) * tensor->shape[tensor->rank - 1];
}

// The scales of `from`, which is the slice's rows from `first_row` on. Its blocks may be smaller
// than the checkpoint's, so that tensors of any height can be stacked.
static bool read_scales(const Slice *slice, int first_row, const Weight *from, float *scales,
                        Error *err) {
    const StoredTensor *stored = slice->scales;
    size_t stored_width = stored->shape[stored->rank - 1];
    int first_block = first_row / slice->block_rows, width = weight_row_scales(from);
    size_t blocks = divide_up(first_row + from->rows, slice->block_rows) - first_block;
    Window window;
    if (!window_open(&window, stored, row_start(slice, stored, first_block), blocks * stored_width,
                     err)) {
        return false;
    }
    int repeats = slice->block_columns / dtype_traits(from->type).block;
    bool ok = true;
    for (int row = 0; ok && row < from->rows; row += 1 << from->scale_shift) {
        size_t start = ((first_row + row) / slice->block_rows - first_block) * stored_width;
        for (int i = 0; ok && i < width; i++) {
            float scale = *scales++ = load_as_float(window.data, stored->type, start + i / repeats);
            ok = fabsf(scale) < WEIGHT_SCALE_LIMIT ||
                 error_input(err, "%s: %s holds the scale %g, but scales must be below %d",
                             stored->file->path, stored->name, scale, WEIGHT_SCALE_LIMIT);
        }
    }
    window_close(&window);
    return ok;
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
    void *packed, *packed_scales;
} Workspace;

static void upload_scales(Device *device, const Weight *from, const Weight *to, char *packed) {
    int width = weight_row_scales(from), kept = weight_row_scales(to);
    size_t blocks = divide_up(from->rows, 1 << from->scale_shift);
    size_t bytes = dtype_bytes(to->scale_type, kept);
    for (size_t i = 0; i < blocks; i++) {
        convert_from_floats(packed + i * bytes, to->scale_type,
                            (const float *)from->scales + i * width, kept);
    }
    device_upload(device, (void *)to->scales, packed, blocks * bytes);
}

static void upload_rows(Device *device, const Weight *from, const Weight *to,
                        const Workspace *work) {
    size_t row_bytes = weight_row_bytes(to);
    if (from->type == to->type) {
        upload_cut(device, to->data, from->data, from->rows, weight_row_bytes(from), row_bytes,
                   work->packed);
        if (from->scales) upload_scales(device, from, to, work->packed_scales);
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
    int step = round_up(max_int(WINDOW_ELEMENTS / slice->columns, 1), 1 << to->scale_shift);
    step = min_int(step, slice->rows);
    Weight from = {.type = slice->type,
                   .rows = step,
                   .columns = slice->columns,
                   .scale_shift = to->scale_shift};
    size_t elements = (size_t)step * slice->columns, scales = weight_scale_count(&from);
    bool repacks = from.type != to->type || to->columns != slice->columns;
    Workspace work = {
        .scales = scales ? NEW(float, scales) : NULL,
        .packed_scales = scales ? NEW(float, scales) : NULL,
        .floats = from.type != to->type ? NEW(float, elements) : NULL,
        .packed = repacks ? NEW(float, elements) : NULL,
    };
    from.scales = work.scales;
    bool ok = true;
    for (int done = 0; ok && done < slice->rows; done += step) {
        int row = slice->first_row + done;
        from.rows = min_int(step, slice->rows - done);
        Window window;
        ok = window_open(&window, tensor, row_start(slice, tensor, row),
                         (size_t)from.rows * tensor->shape[tensor->rank - 1], err) &&
             (!scales || read_scales(slice, row, &from, work.scales, err));
        from.data = window.data;
        Weight rest = weight_after(to, done);
        if (ok) upload_rows(device, &from, &rest, &work);
        window_close(&window);
    }
    free(work.scales);
    free(work.packed_scales);
    free(work.floats);
    free(work.packed);
    return ok;
}
