#include "tests/support/scratch.h"

#include "base/file.h"

#include <ftw.h>
#include <stdio.h>

enum { OPEN_FOLDERS = 16 };

static char *folder;
static void **kept;
static size_t kept_count, kept_capacity;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

__attribute__((destructor)) static void clean_up(void) {
    if (folder) nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    for (size_t i = 0; i < kept_count; i++) free(kept[i]);
    free(kept);
}

void *keep_until_exit(void *memory) {
    kept = grow(kept, &kept_capacity, kept_count + 1, sizeof(void *));
    return kept[kept_count++] = memory;
}

const char *scratch_path(const char *name) {
    if (!folder) {
        const char *root = getenv("TMPDIR");
        folder = mkdtemp(keep_until_exit(path_join(root ? root : "/tmp", "specsim-test-XXXXXX")));
        cr_assert_not_null(folder);
    }
    return keep_until_exit(path_join(folder, name));
}

const char *scratch_write_bytes(const char *name, const void *data, size_t size) {
    const char *path = scratch_path(name);
    Error err = {0};
    assert_ok(folder_create(keep_until_exit(path_folder(path)), &err), err);
    assert_ok(file_write(path, data, size, &err), err);
    return path;
}

const char *scratch_write(const char *name, const char *text) {
    return scratch_write_bytes(name, text, strlen(text));
}
