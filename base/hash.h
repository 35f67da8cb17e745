// Content hashes (XXH3, 128 bits). They identify inputs; they do not defend against forgery.
#pragma once

#include "base/error.h"

typedef struct {
    char hex[33];
} Digest;

typedef struct Hasher Hasher;

Hasher *hasher_new(void);
void hasher_add(Hasher *hasher, const void *data, size_t size);
void hasher_add_string(Hasher *hasher, const char *string); // with its end, so "a","b" is not "ab"
Digest hasher_finish(Hasher *hasher);                       // also frees it

Digest digest_of(const void *data, size_t size);
bool digest_of_file(const char *path, Digest *digest, Error *err);
uint64_t hash_bytes(const void *data, size_t size);
