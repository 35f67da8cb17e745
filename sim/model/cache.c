#include "sim/model/cache.h"

#include "kernels/cache_entry.h"

// Tensor maps and vector loads want each layer to start as an allocation would.
enum { LAYER_ALIGNMENT = 256 };

void block_table_allocate(BlockTable *table, Pool *pool, PageGeometry geometry) {
    size_t count = (size_t)geometry.request_slots * geometry.pages_per_request;
    *table =
        (BlockTable){geometry, STAGING_NEW(pool, int32_t, count), POOL_NEW(pool, int32_t, count)};
}

static size_t row_start(const BlockTable *table, int request_slot) {
    return (size_t)request_slot * table->geometry.pages_per_request;
}

int32_t *block_table_row(const BlockTable *table, int request_slot) {
    return table->host + row_start(table, request_slot);
}

void block_table_upload(const BlockTable *table, Device *device, int first_request_slot,
                        int request_count) {
    size_t start = row_start(table, first_request_slot);
    device_upload(device, table->device + start, table->host + start,
                  row_start(table, request_count) * sizeof(int32_t));
}

PagedCache block_table_view(const BlockTable *table) {
    return (PagedCache){.block_table = table->device,
                        .pages_per_request = table->geometry.pages_per_request,
                        .page_size = table->geometry.page_size,
                        .pages = table->geometry.pages};
}

int32_t block_table_slot(const BlockTable *table, int request_slot, int index) {
    PagedCache view = block_table_view(table);
    view.block_table = table->host;
    return cache_slot(&view, request_slot, index);
}

// How many of the layout's first `layers` have the plane.
static int layers_with(const CacheLayout *layout, int plane, int layers) {
    const bool *in_layer = layout->planes[plane].in_layer;
    if (!layout->planes[plane].width) return 0;
    if (!in_layer || layout->first_layer == ANY_LAYER) return layers;
    int count = 0;
    for (int i = 0; i < layers; i++) count += in_layer[layout->first_layer + i];
    return count;
}

static size_t plane_entry_bytes(const CacheLayout *layout, int plane) {
    return entry_bytes(layout->planes[plane].format, layout->planes[plane].width, layout->dtype);
}

size_t cache_layout_token_bytes(const CacheLayout *layout) {
    size_t bytes = 0;
    for (int plane = 0; plane < MAX_CACHE_PLANES; plane++) {
        bytes += plane_entry_bytes(layout, plane) * layers_with(layout, plane, layout->layers);
    }
    return bytes;
}

void cache_allocate(Cache *cache, Pool *pool, const BlockTable *table, CacheLayout layout) {
    size_t slots = (size_t)table->geometry.pages * table->geometry.page_size;
    *cache = (Cache){.table = table, .layout = layout};
    for (int plane = 0; plane < MAX_CACHE_PLANES && layout.planes[plane].width; plane++) {
        size_t bytes = slots * plane_entry_bytes(&layout, plane);
        bytes = (bytes + LAYER_ALIGNMENT - 1) / LAYER_ALIGNMENT * LAYER_ALIGNMENT;
        cache->layer_bytes[plane] = bytes;
        cache->entries[plane] =
            pool_allocate(pool, bytes * layers_with(&layout, plane, layout.layers));
    }
}

size_t cache_token_bytes(const Cache *cache) {
    return cache_layout_token_bytes(&cache->layout);
}

LayerCache cache_layer(const Cache *cache, int layer) {
    const CacheLayout *layout = &cache->layout;
    LayerCache found = {0};
    for (int plane = 0; plane < MAX_CACHE_PLANES; plane++) {
        int earlier = layers_with(layout, plane, layer);
        if (layers_with(layout, plane, layer + 1) == earlier) continue;
        PagedCache *view = &found.planes[plane];
        *view = block_table_view(cache->table);
        view->entries = cache->entries[plane] + cache->layer_bytes[plane] * earlier;
        view->width = layout->planes[plane].width;
        view->format = layout->planes[plane].format;
    }
    return found;
}

void cache_clear(const Cache *cache, Device *device, int request_slot, int first, int pages) {
    const CacheLayout *layout = &cache->layout;
    const int32_t *page_numbers =
        cache->table->device + row_start(cache->table, request_slot) + first;
    for (int plane = 0; plane < MAX_CACHE_PLANES; plane++) {
        size_t page_bytes = cache->table->geometry.page_size * plane_entry_bytes(layout, plane);
        int elements = (int)(page_bytes / dtype_size(layout->dtype));
        for (int i = 0; i < layers_with(layout, plane, layout->layers); i++) {
            View output = {cache->entries[plane] + cache->layer_bytes[plane] * i, elements};
            op_copy_rows(device, &(CopyRowsArgs){.output = output,
                                                 .to = page_numbers,
                                                 .rows = pages,
                                                 .width = elements});
        }
    }
}
