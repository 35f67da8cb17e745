// A nameless temporary file of entries, so that what must wait takes no memory.
#pragma once

#include "base/json.h"

#include <stdio.h>

typedef struct {
    FILE *file; // made on first use, in $TMPDIR
    int64_t size;
    int64_t position; // of the file; a seek would drop its buffer
} Spool;

// An entry is a head of a size that the caller knows, and JSON. Its offset is `size` beforehand.
bool spool_add(Spool *spool, const void *head, size_t head_size, const json_t *body, Error *err);
// Reads the entry at `offset` and moves that to the next. No entry may be added afterwards.
json_t *spool_read(Spool *spool, int64_t *offset, void *head, size_t head_size, Error *err);
void spool_close(Spool *spool);
