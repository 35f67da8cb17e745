#include "traces/import/spool.h"

#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

static bool failed(Error *err) {
    return error_run(err, "cannot use a temporary file in %s: %s; TMPDIR chooses the folder",
                     temporary_folder(), strerror(errno));
}

static bool create(Spool *spool, Error *err) {
    char *path = path_join(temporary_folder(), "specsim-XXXXXX");
    int descriptor = mkstemp(path);
    if (descriptor >= 0) {
        unlink(path);
        spool->file = fdopen(descriptor, "w+b");
    }
    bool ok = spool->file || failed(err);
    free(path);
    return ok;
}

bool spool_add(Spool *spool, const void *head, size_t head_size, const json_t *body, Error *err) {
    if (!spool->file && !create(spool, err)) return false;
    char *text = json_dumps(body, JSON_COMPACT);
    if (!text) return error_run(err, "out of memory");
    size_t length = strlen(text) + 1;
    spool->position = spool->size += (int64_t)(head_size + length);
    bool ok = (fwrite(head, head_size, 1, spool->file) == 1 &&
               fwrite(text, length, 1, spool->file) == 1) ||
              failed(err);
    free(text);
    return ok;
}

json_t *spool_read(Spool *spool, int64_t *offset, void *head, size_t head_size, Error *err) {
    Text text = {0};
    bool placed = *offset == spool->position || fseeko(spool->file, *offset, SEEK_SET) == 0;
    ssize_t length = placed && fread(head, head_size, 1, spool->file) == 1
                         ? getdelim(&text.data, &text.capacity, '\0', spool->file)
                         : 0;
    json_t *body = length > 0 ? json_loads(text.data, JSON_ALLOW_NUL, NULL) : NULL;
    if (!body) failed(err);
    spool->position = *offset += (int64_t)head_size + length;
    text_free(&text);
    return body;
}

void spool_close(Spool *spool) {
    if (spool->file) fclose(spool->file);
    *spool = (Spool){0};
}
