// Host memory, always zeroed and released with free().
#pragma once

#include "base/error.h"

#include <stdlib.h>

BEGIN_C_LINKAGE

#define NEVER_NULL __attribute__((returns_nonnull))

// For sizes that a user's input can make large: failure is an error that the caller reports.
void *try_allocate(size_t count, size_t size, Error *err);

// For bookkeeping, where nothing could go on without it: failure ends the program with status 3.
void *allocate(size_t count, size_t size) NEVER_NULL;
void *duplicate(const void *data, size_t size) NEVER_NULL;
// Returns `items` with room for at least `needed` of them, doubling so that appends stay linear.
void *grow(void *items, size_t *capacity, size_t needed, size_t size) NEVER_NULL;

// memcpy for megabytes, which one thread moves at a fraction of the memory's speed.
void copy_in_parallel(void *to, const void *from, size_t bytes);

#define NEW(type, count) ((type *)allocate(count, sizeof(type)))

END_C_LINKAGE
