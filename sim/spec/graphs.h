// The graphs that have been captured, by phase and shape.
#pragma once

#include "kernels/kernels.h"

// A zeroed value is empty.
typedef struct {
    struct CachedGraph *items;
    size_t count, capacity;
} GraphCache;

// The entry for that phase over rows of that shape. It holds NULL until the caller fills it.
Graph **graph_cache_entry(GraphCache *cache, int phase, const Rows *rows);
void graph_cache_free(GraphCache *cache, Device *device);
