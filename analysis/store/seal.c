#include "analysis/store/seal.h"

#include "base/file.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define HDF5_SIGNATURE "\x89HDF"
#define SEAL_START "specsim store, "

void seal_format(char seal[SEAL_BYTES], Digest digest) {
    memset(seal, 0, SEAL_BYTES);
    snprintf(seal, SEAL_BYTES, SEAL_START "xxh3-128 %s\n", digest.hex);
}

static bool seal_for_contents(FILE *file, char seal[SEAL_BYTES]) {
    if (fseek(file, SEAL_BYTES, SEEK_SET) != 0) return false;
    char block[1 << 16];
    Hasher *hasher = hasher_new();
    size_t got;
    while ((got = fread(block, 1, sizeof block, file)) > 0) hasher_add(hasher, block, got);
    seal_format(seal, hasher_finish(hasher));
    return !ferror(file);
}

bool seal_write(const char *path) {
    FILE *file = fopen(path, "r+be");
    if (!file) return false;
    char seal[SEAL_BYTES];
    bool written = seal_for_contents(file, seal) && fseek(file, 0, SEEK_SET) == 0 &&
                   fwrite(seal, 1, SEAL_BYTES, file) == SEAL_BYTES;
    return fclose(file) == 0 && written;
}

bool seal_is_present(const char *path) {
    struct stat status;
    return file_starts_with(path, SEAL_START) || (stat(path, &status) == 0 && status.st_size == 0);
}

bool seal_is_intact(const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    char found[SEAL_BYTES + 1] = {0}, expected[SEAL_BYTES];
    bool intact = fread(found, 1, SEAL_BYTES, file) > 0 &&
                  (string_starts_with(found, HDF5_SIGNATURE) ||
                   (seal_for_contents(file, expected) && memcmp(found, expected, SEAL_BYTES) == 0));
    fclose(file);
    return intact;
}
