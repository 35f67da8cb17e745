#include "base/memory.h"

#include <stdio.h>
#include <string.h>

enum { FIRST_CAPACITY = 16 };

static void *or_exit(void *memory) {
    if (memory) return memory;
    fputs("specsim: out of host memory\n", stderr);
    _Exit(ERROR_RUN);
}

void *try_allocate(size_t count, size_t size, Error *err) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) {
        error_set(err, ERROR_RUN, "out of host memory: cannot allocate %.0f MiB",
                  (double)count * (double)size / (1 << 20));
    }
    return memory;
}

void *allocate(size_t count, size_t size) {
    return or_exit(calloc(count ? count : 1, size ? size : 1));
}

void *duplicate(const void *data, size_t size) {
    void *copy = allocate(size, 1);
    if (size) memcpy(copy, data, size);
    return copy;
}

void *grow(void *items, size_t *capacity, size_t needed, size_t size) {
    if (items && needed <= *capacity) return items;
    size_t larger = *capacity ? 2 * *capacity : FIRST_CAPACITY;
    if (larger < needed) larger = needed;
    char *moved = or_exit(reallocarray(items, larger, size));
    memset(moved + *capacity * size, 0, (larger - *capacity) * size);
    *capacity = larger;
    return moved;
}

void copy_in_parallel(void *to, const void *from, size_t bytes) {
    enum { PART_BYTES = 256 << 10 };
#pragma omp parallel for
    for (size_t done = 0; done < bytes; done += PART_BYTES) {
        size_t left = bytes - done;
        memcpy((char *)to + done, (const char *)from + done, left < PART_BYTES ? left : PART_BYTES);
    }
}
