#include "kernels/cpu/context.h"

#include "kernels/cpu/entries.h"
#include "kernels/cpu/vector.h"

static void gather(const Context *context, int slot, int row) {
    const PagedCache *cache = context->cache;
    EntryFormat format = cache->format;
    const void *entry = entry_at(cache->entries, format, cache->width, slot);
    float *to = context->gathered + row * context->columns;
    int keys = context->columns - context->value_columns;
    entry_load(to, entry, format, cache->width, context->first_column, keys);
    format.scale = format.value_scale;
    entry_load(to + keys, entry, format, cache->width, context->first_column + keys,
               context->value_columns);
}

KeyTile context_tile(const Context *context, int first) {
    const PagedCache *cache = context->cache;
    View slots = {(float *)cache->entries + context->first_column, cache->width};
    KeyTile tile = {.first = first, .count = min_int(KEY_TILE, context->length - first)};
    bool plain = cache->format.encoding == CACHE_PLAIN;
    if (plain && first % cache->page_size + tile.count <= cache->page_size) {
        tile.keys = row_of(slots, cache_slot(cache, context->request_slot, first));
        tile.stride = cache->width;
    } else {
        for (int i = 0; i < tile.count; i++) {
            gather(context, cache_slot(cache, context->request_slot, first + i), i);
        }
        tile.keys = context->gathered;
        tile.stride = context->columns;
    }
    int next = first + KEY_TILE;
    if (plain && next < context->length && context->columns == cache->width) {
        int in_page = cache->page_size - next % cache->page_size;
        size_t count = min_int(min_int(KEY_TILE, in_page), context->length - next);
        tile.next = (Region){row_of(slots, cache_slot(cache, context->request_slot, next)),
                             count * cache->width * sizeof(float)};
    }
    tile.values = tile.keys;
    return tile;
}

bool spans_fit(CpuDevice *device, const Rows *rows, AttentionPath path) {
    int bound = path == PATH_DECODE ? rows->decode_query_length : rows->prefill_query_length;
    int64_t contexts = 0;
    for (const Span *span = rows->spans; span < rows->spans + rows->span_count; span++) {
        if (span->path != (int)path || span->row_count == 0) continue;
        int context = rows->visible[span->first_row + span->row_count - 1];
        contexts += context;
        if (span->row_count > bound || context > rows->max_context ||
            (path == PATH_PREFILL && contexts > rows->prefill_context)) {
            device_fail(&device->base,
                        "%s: a span of %d rows that sees %d entries exceeds the "
                        "bounds of its pass",
                        device->base.operation, span->row_count, context);
            return false;
        }
    }
    return true;
}

TailKeys context_tail(const Context *context, KeyRange slots, int key_width, int value_column,
                      int value_width) {
    _Static_assert((int)MAX_QUERY_LENGTH <= (int)KEY_TILE, "a tail must fit the gathered tile");
    View keys = {(float *)context->cache->entries + context->first_column, context->cache->width};
    if (context->cache->format.encoding != CACHE_PLAIN) {
        for (int slot = slots.first; slot < slots.end; slot++)
            gather(context, slot, slot - slots.first);
        keys = (View){context->gathered, context->columns};
        slots = (KeyRange){0, slots.end - slots.first};
    }
    return (TailKeys){
        keys, {row_of(keys, 0) + value_column, keys.stride}, key_width, value_width, slots};
}

float merge_tail(const TailKeys *tail, const float *query, float scale, float *output, float lse) {
    int width = tail->value_width;
    float peak = lse, mass = 1;
    if (tail->slots.first == tail->slots.end) return lse;
    for (int slot = tail->slots.first; slot < tail->slots.end; slot++) {
        float score = scale * vector_dot(query, row_of(tail->keys, slot), tail->key_width);
        if (score > peak) {
            vector_scale(output, output, expf(peak - score), width);
            mass *= expf(peak - score);
            peak = score;
        }
        vector_add(output, row_of(tail->values, slot), expf(score - peak), width);
        mass += expf(score - peak);
    }
    vector_scale(output, output, 1 / mass, width);
    return peak + logf(mass);
}
