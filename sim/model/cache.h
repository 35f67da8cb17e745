// The paged caches of a stack of layers, and the block table that stacks can share.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    int request_slots, pages_per_request, page_size, pages;
} PageGeometry;

typedef struct {
    PageGeometry geometry;
    int32_t *host, *device; // [request slots, pages_per_request]; `host` is staging memory
} BlockTable;

void block_table_allocate(BlockTable *table, Pool *pool, PageGeometry geometry);
int32_t *block_table_row(const BlockTable *table, int request_slot); // on the host
void block_table_upload(const BlockTable *table, Device *device, int first_request_slot,
                        int request_count);
int32_t block_table_slot(const BlockTable *table, int request_slot, int index);
// The table as operations take it, with no entries.
PagedCache block_table_view(const BlockTable *table);

typedef struct {
    const BlockTable *table;
    char *entries;
    size_t layer_bytes;
    int layers, width;
} Cache;

void cache_allocate(Cache *cache, Pool *pool, const BlockTable *table, int layers, int width,
                    DType dtype);
PagedCache cache_layer(const Cache *cache, int layer);
// Zeroes a request slot's first pages, whose row of the block table must be on the device.
void cache_clear(const Cache *cache, Device *device, int request_slot, int pages);
