#include "sim/spec/drafters/torch_file.h"

#include "base/text.h"
#include "kernels/convert.h"

#include <zip.h>

enum { MAX_ENTRY_BYTES = 4 << 20 };

// False where it is missing, damaged or too large.
static bool read_entry(zip_t *archive, zip_int64_t index, Text *out) {
    zip_file_t *entry = index < 0 ? NULL : zip_fopen_index(archive, (zip_uint64_t)index, 0);
    if (!entry) return false;
    char buffer[4096];
    zip_int64_t got = 0;
    while (out->length <= MAX_ENTRY_BYTES && (got = zip_fread(entry, buffer, sizeof buffer)) > 0) {
        text_append_bytes(out, buffer, (size_t)got);
    }
    zip_fclose(entry);
    return got == 0;
}

static bool convert(const Text *pickle, const Text *data, int count, float *values) {
    static const struct {
        const char *storage;
        DType type;
    } types[] = {{"\nBFloat16Storage\n", DTYPE_BF16},
                 {"\nHalfStorage\n", DTYPE_FP16},
                 {"\nFloatStorage\n", DTYPE_FP32}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!memmem(text_string(pickle), pickle->length, types[i].storage,
                    strlen(types[i].storage)))
            continue;
        if (data->length != count * dtype_size(types[i].type)) return false;
        for (int j = 0; j < count; j++)
            values[j] = load_as_float(text_string(data), types[i].type, j);
        return true;
    }
    return false;
}

bool torch_file_read(const char *path, int count, float *values, Error *err) {
    zip_t *archive = zip_open(path, ZIP_RDONLY, NULL);
    if (!archive) return error_input(err, "%s: this is no readable archive of torch.save", path);
    Text pickle = {0}, data = {0};
    // Storages are the archive's files data/0, data/1 and so on.
    bool ok = zip_name_locate(archive, "1", ZIP_FL_NODIR) < 0 &&
              read_entry(archive, zip_name_locate(archive, "data.pkl", ZIP_FL_NODIR), &pickle) &&
              read_entry(archive, zip_name_locate(archive, "0", ZIP_FL_NODIR), &data) &&
              convert(&pickle, &data, count, values);
    text_free(&pickle);
    text_free(&data);
    zip_discard(archive);
    return ok || error_input(err,
                             "%s: it must hold one tensor of %d values in bf16, fp16 or fp32; save "
                             "a view with .clone()",
                             path, count);
}
