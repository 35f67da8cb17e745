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

// One array of a layer's cache, with an entry of `width` values for each token.
typedef struct {
    int width; // 0: there is no such plane
    EntryFormat format;
    const bool *in_layer; // optional, by the model's layer: only these have the plane
} CachePlane;

enum { MAX_CACHE_PLANES = 3, ANY_LAYER = -1 };

// What a run of a model's layers caches. From ANY_LAYER on, each layer has every plane.
typedef struct {
    CachePlane planes[MAX_CACHE_PLANES];
    int first_layer, layers;
    DType dtype; // of plain entries
} CacheLayout;

size_t cache_layout_token_bytes(const CacheLayout *layout); // over all its layers

typedef struct {
    const BlockTable *table;
    CacheLayout layout;
    char *entries[MAX_CACHE_PLANES];
    size_t layer_bytes[MAX_CACHE_PLANES];
} Cache;

typedef struct {
    PagedCache planes[MAX_CACHE_PLANES]; // no entries where the layer lacks one
} LayerCache;

void cache_allocate(Cache *cache, Pool *pool, const BlockTable *table, CacheLayout layout);
size_t cache_token_bytes(const Cache *cache);          // 0 for a zeroed cache
LayerCache cache_layer(const Cache *cache, int layer); // counted from the cache's first
// Zeroes so many of a request slot's pages. Its row of the block table must be on the device.
void cache_clear(const Cache *cache, Device *device, int request_slot, int first, int pages);
