// A store's files start with an HDF5 user block, which readers skip. It holds a hash of the rest.
#pragma once

#include "base/hash.h"

enum { SEAL_BYTES = 512 };

void seal_format(char seal[SEAL_BYTES], Digest digest);
// Fills in the user block of a finished file.
bool seal_write(const char *path);
bool seal_is_present(const char *path); // intact or not; true also for an empty file
// True also for a file that has lost its user block to h5repack, and has only HDF5's own checksums.
bool seal_is_intact(const char *path);
