#include "sim/model/checkpoint/safetensors.h"

#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8 }; // the header's length, little-endian, starts the file

static const char *const float_type_names[] = {
    [DTYPE_FP32] = "F32", [DTYPE_BF16] = "BF16", [DTYPE_FP16] = "F16", [DTYPE_FP8] = "F8_E4M3"};

static bool is_size(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool parse_type(const json_t *entry, StoredTensor *tensor, Error *err) {
    const char *name = json_text_or(entry, "dtype", NULL);
    if (!name) return error_input(err, "has no dtype");
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s", name);
    for (size_t type = 0; type < COUNT_OF(float_type_names); type++) {
        if (!string_equals(name, float_type_names[type])) continue;
        tensor->is_float = true;
        tensor->type = type;
    }
    tensor->is_packed = string_equals(name, "I32");
    return true;
}

// Other types are never read, so their extent need not match their shape.
static bool parse_shape(const json_t *shape, StoredTensor *tensor, Error *err) {
    if (!json_is_array(shape) || json_array_size(shape) > MAX_TENSOR_RANK) {
        return error_input(err, "shape must be a list of at most %d sizes", MAX_TENSOR_RANK);
    }
    tensor->rank = (int)json_array_size(shape);
    size_t bytes = dtype_size(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const json_t *size = json_array_get(shape, axis);
        tensor->shape[axis] = json_integer_value(size);
        if (!is_size(size) || __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes)) {
            return error_input(err, "shape has a size that is negative, fractional or too large");
        }
    }
    if (!(tensor->is_float || tensor->is_packed) || bytes == tensor->bytes) return true;
    return error_input(err, "its shape and dtype take %zu bytes, but its data_offsets span %zu",
                       bytes, tensor->bytes);
}

static bool parse_tensor(const json_t *entry, size_t data_start, StoredTensor *tensor, Error *err) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    if (json_array_size(offsets) != 2 || !is_size(begin) || !is_size(end) ||
        json_integer_value(end) < json_integer_value(begin)) {
        return error_input(err, "data_offsets must be two ascending offsets");
    }
    tensor->offset = data_start + (size_t)json_integer_value(begin);
    tensor->bytes = (size_t)(json_integer_value(end) - json_integer_value(begin));
    return parse_type(entry, tensor, err) &&
           parse_shape(json_object_get(entry, "shape"), tensor, err);
}

static int by_offset(const void *left, const void *right) {
    const StoredTensor *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const StoredTensor *)left)->name, ((const StoredTensor *)right)->name);
}

static bool check_extents(SafetensorsFile *file, Error *err) {
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, by_offset);
    size_t end = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        const StoredTensor *tensor = &file->tensors[i];
        if (tensor->offset < end) {
            return error_input(err, "tensors %s and %s overlap", tensor[-1].name, tensor->name);
        }
        end = tensor->offset + tensor->bytes;
    }
    if (end <= file->size) return true;
    return error_input(err, "truncated: its tensors need %zu bytes, but the file has %zu", end,
                       file->size);
}

static bool parse_header(SafetensorsFile *file, const char *text, size_t length, Error *err) {
    json_error_t cause;
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &cause), *entry;
    if (!header) {
        return error_input(err, "the header is not valid JSON at byte %d: %s",
                           LENGTH_BYTES + cause.position, cause.text);
    }
    json_object_del(header, "__metadata__");
    file->tensors = NEW(StoredTensor, json_object_size(header) + 1);
    bool ok = true;
    const char *name;
    json_object_foreach(header, name, entry) {
        StoredTensor *tensor = &file->tensors[file->tensor_count++];
        *tensor = (StoredTensor){.name = string_copy(name), .file = file};
        ok = parse_tensor(entry, LENGTH_BYTES + length, tensor, err) ||
             error_prefix(err, "tensor %s", name);
        if (!ok) break;
    }
    json_decref(header);
    if (!ok || !check_extents(file, err)) return false;
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, by_name);
    return true;
}

static bool read_header_length(FILE *stream, size_t file_size, size_t *length, Error *err) {
    char start[32] = "";
    if (fread(start, 1, sizeof start - 1, stream) <= LENGTH_BYTES) {
        return error_input(err, "truncated: the file has only %zu bytes", file_size);
    }
    if (string_starts_with(start, "version https://git-lfs")) {
        return error_input(err, "a Git LFS pointer, not the weights: run git lfs pull");
    }
    if (start[LENGTH_BYTES] != '{') return error_input(err, "not a safetensors file");
    *length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--) *length = *length << 8 | (unsigned char)start[i];
    if (*length > MAX_SAFETENSORS_HEADER_BYTES) {
        return error_input(err, "its header of %zu bytes is above the limit of %s", *length,
                           byte_size(MAX_SAFETENSORS_HEADER_BYTES).text);
    }
    if (LENGTH_BYTES + *length <= file_size) return true;
    return error_input(err, "truncated: its header needs %zu bytes, but the file has %zu",
                       LENGTH_BYTES + *length, file_size);
}

static bool read_header(SafetensorsFile *file, FILE *stream, Error *err) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0) return error_input(err, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode)) return error_input(err, "not a regular file");
    file->size = (size_t)status.st_size;
    file->modified = status.st_mtim;
    size_t length = 0;
    if (!read_header_length(stream, file->size, &length, err)) return false;
    char *text = try_allocate(length + 1, 1, err);
    if (!text) return false;
    bool read =
        fseek(stream, LENGTH_BYTES, SEEK_SET) == 0 && fread(text, 1, length, stream) == length;
    bool ok = read ? parse_header(file, text, length, err)
                   : error_input(err, "cannot read the header: %s", strerror(errno));
    free(text);
    return ok;
}

bool safetensors_open(SafetensorsFile *file, const char *path, Error *err) {
    *file = (SafetensorsFile){.path = string_copy(path)};
    FILE *stream = fopen(path, "rbe");
    if (!stream) return error_input(err, "%s: %s", path, strerror(errno));
    bool ok = read_header(file, stream, err) || error_prefix(err, "%s", path);
    fclose(stream);
    return ok;
}

void safetensors_close(SafetensorsFile *file) {
    for (size_t i = 0; i < file->tensor_count; i++) free(file->tensors[i].name);
    free(file->tensors);
    free(file->path);
    *file = (SafetensorsFile){0};
}

const StoredTensor *safetensors_find(const SafetensorsFile *file, const char *name) {
    StoredTensor key = {.name = (char *)name};
    return bsearch(&key, file->tensors, file->tensor_count, sizeof key, by_name);
}

// Reading a mapping past the end of a file that has shrunk would kill the process.
static bool is_unchanged(const SafetensorsFile *file, int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && (size_t)status.st_size == file->size &&
           status.st_mtim.tv_sec == file->modified.tv_sec &&
           status.st_mtim.tv_nsec == file->modified.tv_nsec;
}

static bool map_bytes(Window *window, int descriptor, size_t offset, size_t bytes, Error *err) {
    size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
    void *pages = mmap(NULL, lead + bytes, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor,
                       (off_t)(offset - lead));
    if (pages == MAP_FAILED) return error_run(err, "cannot map it: %s", strerror(errno));
    *window = (Window){.data = (char *)pages + lead, .pages = pages, .page_bytes = lead + bytes};
    return true;
}

bool window_open(Window *window, const StoredTensor *tensor, size_t first, size_t count,
                 Error *err) {
    *window = (Window){0};
    const SafetensorsFile *file = tensor->file;
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return error_run(err, "%s: %s", file->path, strerror(errno));
    size_t size = dtype_size(tensor->type);
    bool ok = is_unchanged(file, descriptor)
                  ? map_bytes(window, descriptor, tensor->offset + first * size, count * size, err)
                  : error_run(err, "the file changed while it was in use");
    close(descriptor);
    return ok || error_prefix(err, "%s", file->path);
}

void window_close(Window *window) {
    if (window->pages) munmap(window->pages, window->page_bytes);
    *window = (Window){0};
}
