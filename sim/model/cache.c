#include "sim/model/cache.h"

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

void cache_allocate(Cache *cache, Pool *pool, const BlockTable *table, int layers, int width,
                    DType dtype) {
    size_t slots = (size_t)table->geometry.pages * table->geometry.page_size;
    size_t bytes = slots * width * dtype_size(dtype);
    bytes = (bytes + LAYER_ALIGNMENT - 1) / LAYER_ALIGNMENT * LAYER_ALIGNMENT;
    *cache = (Cache){table, pool_allocate(pool, bytes * layers), bytes, layers, width};
}

PagedCache cache_layer(const Cache *cache, int layer) {
    PagedCache view = block_table_view(cache->table);
    view.entries = cache->entries + cache->layer_bytes * layer;
    view.width = cache->width;
    return view;
}

void cache_clear(const Cache *cache, Device *device, int request_slot, int pages) {
    int page_elements = cache->table->geometry.page_size * cache->width;
    for (int layer = 0; layer < cache->layers; layer++) {
        op_copy_rows(device, &(CopyRowsArgs){
                                 .output = {cache_layer(cache, layer).entries, page_elements},
                                 .to = cache->table->device + row_start(cache->table, request_slot),
                                 .rows = pages,
                                 .width = page_elements});
    }
}
