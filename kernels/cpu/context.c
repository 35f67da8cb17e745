#include "kernels/cpu/context.h"

#include "kernels/cpu/vector.h"

KeyTile context_tile(const Context *context, int first) {
    const PagedCache *cache = context->cache;
    View slots = {(float *)cache->entries + context->first_column, cache->width};
    KeyTile tile = {.first = first, .count = min_int(KEY_TILE, context->length - first)};
    if (first % cache->page_size + tile.count <= cache->page_size) {
        tile.keys = row_of(slots, cache_slot(cache, context->request_slot, first));
        tile.stride = cache->width;
    } else {
        for (int i = 0; i < tile.count; i++) {
            memcpy(context->gathered + i * context->columns,
                   row_of(slots, cache_slot(cache, context->request_slot, first + i)),
                   context->columns * sizeof(float));
        }
        tile.keys = context->gathered;
        tile.stride = context->columns;
    }
    int next = first + KEY_TILE;
    if (next < context->length && context->columns == cache->width) {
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
