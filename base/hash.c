#include "base/hash.h"

#include "base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

struct Hasher {
    XXH3_state_t *state;
};

static Digest to_digest(XXH128_hash_t hash) {
    Digest digest;
    snprintf(digest.hex, sizeof digest.hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return digest;
}

Hasher *hasher_new(void) {
    Hasher *hasher = NEW(Hasher, 1);
    hasher->state = XXH3_createState();
    if (!hasher->state) _Exit(ERROR_RUN);
    XXH3_128bits_reset(hasher->state);
    return hasher;
}

void hasher_add(Hasher *hasher, const void *data, size_t size) {
    XXH3_128bits_update(hasher->state, data, size);
}

void hasher_add_string(Hasher *hasher, const char *string) {
    hasher_add(hasher, string, strlen(string) + 1);
}

Digest hasher_finish(Hasher *hasher) {
    Digest digest = to_digest(XXH3_128bits_digest(hasher->state));
    XXH3_freeState(hasher->state);
    free(hasher);
    return digest;
}

Digest digest_of(const void *data, size_t size) {
    return to_digest(XXH3_128bits(data, size));
}

bool digest_of_file(const char *path, Digest *digest, Error *err) {
    FILE *file = fopen(path, "rb");
    if (!file) return error_input(err, "%s: %s", path, strerror(errno));
    Hasher *hasher = hasher_new();
    char block[1 << 16];
    for (size_t got; (got = fread(block, 1, sizeof block, file)) > 0;) {
        hasher_add(hasher, block, got);
    }
    int failure = ferror(file) ? errno : 0;
    fclose(file);
    *digest = hasher_finish(hasher);
    return !failure || error_input(err, "%s: %s", path, strerror(failure));
}

uint64_t hash_bytes(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}
