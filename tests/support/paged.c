#include "tests/support/paged.h"

#include "kernels/cpu/entries.h"

static int32_t *shuffled(Rng *rng, int count) {
    int32_t *order = HOST_NEW(int32_t, count);
    for (int i = 0; i < count; i++) {
        int other = rng_between(rng, 0, i);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static Rows bounds_of(const Request *requests, int count) {
    Rows rows = {.count = FILLER_ROWS, .span_count = count};
    for (const Request *request = requests; request < requests + count; request++) {
        bool prefill = request->path == PATH_PREFILL;
        int *longest = prefill ? &rows.prefill_query_length : &rows.decode_query_length;
        *longest = max_int(*longest, request->rows);
        rows.count += request->rows;
        rows.max_context = max_int(rows.max_context, request->context);
        if (prefill) rows.prefill_context += request->context;
    }
    return rows;
}

// Unused places of the block table name a page that is all NaN.
static PagedCache lay_out_pages(Rig *rig, const Request *requests, const int32_t *request_slots,
                                Rows rows, int page_size) {
    PagedCache cache = {.page_size = page_size, .pages = 1};
    cache.pages_per_request = divide_up(rows.max_context, page_size) + 1;
    for (int i = 0; i < rows.span_count; i++)
        cache.pages += divide_up(requests[i].context, page_size);
    const int32_t *pages = shuffled(&rig->rng, cache.pages), *next = pages + 1;
    int32_t *table = HOST_NEW(int32_t, (size_t)rows.span_count * cache.pages_per_request);
    for (int i = 0; i < rows.span_count; i++) {
        for (int page = 0; page < cache.pages_per_request; page++) {
            bool used = page * page_size < requests[i].context;
            table[request_slots[i] * cache.pages_per_request + page] = used ? *next++ : pages[0];
        }
    }
    cache.block_table = table;
    return cache;
}

static void fill_rows(PagedBatch *batch, const Request *requests, const int32_t *request_slots) {
    Rows *rows = &batch->host_rows;
    rows->position = HOST_NEW(int32_t, rows->count);
    rows->slot = HOST_NEW(int32_t, rows->count);
    rows->visible = HOST_NEW(int32_t, rows->count);
    rows->spans = HOST_NEW(Span, rows->span_count);
    rows->live = HOST_NEW(int32_t, 1);
    int row = 0;
    for (int i = 0; i < rows->span_count; i++) {
        const Request *request = &requests[i];
        rows->spans[i] = (Span){row, request->rows, request_slots[i], request->path};
        for (int later = request->rows - 1; later >= 0; later--, row++) {
            rows->visible[row] = request->context - (request->flat ? 0 : later);
            rows->position[row] = rows->visible[row] - 1;
            rows->slot[row] = cache_slot(&batch->host_cache, request_slots[i], rows->position[row]);
        }
    }
    for (*rows->live = row; row < rows->count; row++) {
        rows->visible[row] = 1;
        rows->slot[row] = NO_SLOT;
    }
}

static void upload_layout(Rig *rig, PagedBatch *batch) {
    const Rows *host = &batch->host_rows;
    size_t bytes = host->count * sizeof(int32_t);
    batch->rows = *host;
    batch->rows.position = rig_upload(rig, host->position, bytes);
    batch->rows.slot = rig_upload(rig, host->slot, bytes);
    batch->rows.visible = rig_upload(rig, host->visible, bytes);
    batch->rows.spans = rig_upload(rig, host->spans, host->span_count * sizeof(Span));
    batch->rows.live = rig_upload(rig, host->live, sizeof(int32_t));
    batch->cache = batch->host_cache;
    batch->cache.entries = batch->entries.data;
    batch->cache.block_table =
        rig_upload(rig, batch->host_cache.block_table,
                   sizeof(int32_t) * host->span_count * batch->cache.pages_per_request);
}

PagedBatch paged_batch(Rig *rig, const Request *requests, int count, int page_size, int width) {
    const int32_t *request_slots = shuffled(&rig->rng, count);
    PagedBatch batch = {.host_rows = bounds_of(requests, count)};
    batch.host_cache = lay_out_pages(rig, requests, request_slots, batch.host_rows, page_size);
    batch.host_cache.width = width;
    batch.entries = rig_poisoned(rig, rig->type, (size_t)batch.host_cache.pages * page_size, width);
    for (int i = 0; i < count; i++) {
        for (int index = 0; index < requests[i].context; index++) {
            double *entry = paged_entry(&batch, request_slots[i], index);
            for (int column = 0; column < width; column++)
                entry[column] = random_value(&rig->rng, 1);
        }
    }
    array_store(rig, &batch.entries);
    fill_rows(&batch, requests, request_slots);
    upload_layout(rig, &batch);
    return batch;
}

void paged_batch_encode(Rig *rig, PagedBatch *batch, EntryFormat format, int head_size) {
    if (format.encoding == CACHE_PLAIN) return;
    int width = batch->cache.width;
    size_t bytes = entry_bytes(format, width, rig->type), slots = batch->entries.rows;
    char *encoded = memset(HOST_NEW(char, slots *bytes), 0xff, slots * bytes); // NaN in every type
    float *floats = HOST_NEW(float, width);
    EntryFormat of_values = format;
    of_values.scale = format.value_scale;
    for (size_t slot = 0; slot < slots; slot++) {
        double *values = array_row(&batch->entries, slot), factor = 1;
        if (isnan(values[0])) continue;
        for (int i = 0; i < width; i++) {
            if (i % FP8_BLOCK == 0)
                factor = exp2(-rng_between(&rig->rng, 0, 2)); // so that scales differ
            floats[i] = (float)(values[i] * factor);
        }
        entry_store(encoded + slot * bytes, format, width, floats);
        for (int i = 0; i < width; i++) {
            bool is_value = head_size && i / head_size % 2;
            values[i] =
                entry_value(encoded + slot * bytes, is_value ? of_values : format, width, i);
        }
    }
    batch->cache.format = batch->host_cache.format = format;
    batch->cache.entries = rig_upload(rig, encoded, slots * bytes);
}

void paged_batch_reserve(Rig *rig, const PagedBatch *batch, MlaShape shape) {
    const Rows *rows = &batch->rows;
    device_release_scratch(rig->device);
    device_reserve_scratch(rig->device, &(DeviceLimits){.rows = rows->count,
                                                        .spans = rows->span_count,
                                                        .decode_rows = rows->count,
                                                        .context = rows->max_context,
                                                        .shape = shape});
}

int *rig_processors(const Rig *rig) {
    return &((DeviceInfo *)device_info(rig->device))->processors;
}

double *paged_entry(const PagedBatch *batch, int request_slot, int index) {
    return array_row(&batch->entries, cache_slot(&batch->host_cache, request_slot, index));
}
