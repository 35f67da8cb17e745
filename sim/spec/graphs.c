#include "sim/spec/graphs.h"

#include "base/memory.h"

#include <string.h>

struct CachedGraph {
    int key[7];
    Graph *graph;
};

Graph **graph_cache_entry(GraphCache *cache, int phase, const Rows *rows) {
    struct CachedGraph wanted = {.key = {phase, rows->count, rows->span_count,
                                         rows->decode_query_length, rows->prefill_query_length,
                                         rows->max_context, rows->prefill_context}};
    // Shapes drift as contexts grow, so the newest is the likeliest.
    for (size_t i = cache->count; i-- > 0;) {
        if (memcmp(cache->items[i].key, wanted.key, sizeof wanted.key) == 0) {
            return &cache->items[i].graph;
        }
    }
    cache->items = grow(cache->items, &cache->capacity, cache->count + 1, sizeof wanted);
    cache->items[cache->count] = wanted;
    return &cache->items[cache->count++].graph;
}

void graph_cache_free(GraphCache *cache, Device *device) {
    for (size_t i = 0; i < cache->count; i++) graph_free(device, cache->items[i].graph);
    free(cache->items);
    *cache = (GraphCache){0};
}
