// The paged caches of a stack of layers, and the block table that stacks can share.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    int seats, pages_per_seat, page_size, pages;
} PageGeometry;

typedef struct {
    PageGeometry geometry;
    int32_t *host, *device; // [seats, pages_per_seat]; `host` is staging memory
} BlockTable;

void block_table_allocate(BlockTable *table, Pool *pool, PageGeometry geometry);
int32_t *block_table_row(const BlockTable *table, int seat); // on the host
void block_table_upload(const BlockTable *table, Device *device, int first_seat, int seat_count);
int32_t block_table_slot(const BlockTable *table, int seat, int index);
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
// Zeroes a seat's first pages, whose row of the block table must be on the device.
void cache_clear(const Cache *cache, Device *device, int seat, int pages);
