// Remembers the digests of large files, so that a checkpoint is read whole only once.
#pragma once

#include "base/hash.h"

enum { MIN_REMEMBERED_BYTES = 64 << 20 };

// As digest_of_file. Notes go to $XDG_CACHE_HOME/specsim/digests, if that can be written.
bool digest_of_file_cached(const char *path, Digest *digest, Error *err);
// The size of a large file that has no note yet; otherwise 0.
size_t unremembered_bytes(const char *path);
