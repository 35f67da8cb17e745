#include "sim/bench/work.h"

#include "kernels/cache_entry.h"
#include "sim/bench/lists.h"

#define ADD_MATRIX(work, member, rows, columns, inputs)                                            \
    ((work)->matrices[(work)->matrix_count++] =                                                    \
         (CellMatrix){offsetof(LayerWeights, member), rows, columns, inputs})

// Those that layer_attention multiplies by, on these routes. Each takes all rows.
static void add_mla_projections(CellWork *work, const Cell *cell, const CellRequests *requests) {
    MlaShape shape = cell->shape;
    int rows = requests->rows, entry = shape.latent + shape.rope;
    int query_inputs = cell->q_lora_rank ? cell->q_lora_rank : cell->hidden;
    int latent_rows = requests->rows_by_route[ROUTE_LATENT] + requests->rows_by_route[ROUTE_SPARSE];
    bool merged = latent_rows && cell->attention == ATTENTION_MERGED;
    ADD_MATRIX(work, mla.down, cell->q_lora_rank + entry, cell->hidden, rows);
    if (cell->indexer.top_k) {
        IndexerShape indexer = cell->indexer;
        ADD_MATRIX(work, mla.indexer.query, indexer.heads * indexer.width, query_inputs, rows);
        ADD_MATRIX(work, mla.indexer.key, indexer.width, cell->hidden, rows);
        ADD_MATRIX(work, mla.indexer.by_head, indexer.heads, cell->hidden, rows);
    }
    if (merged) {
        ADD_MATRIX(work, mla.merged_query, shape.heads * entry, query_inputs, rows);
        ADD_MATRIX(work, mla.merged_output, cell->hidden, shape.heads * shape.latent, rows);
    } else if (latent_rows) {
        ADD_MATRIX(work, mla.w_uk, shape.heads * shape.latent, shape.nope, rows);
        ADD_MATRIX(work, mla.w_uv, shape.heads * shape.value, shape.latent, rows);
    }
    if (merged && latent_rows == rows) return;
    ADD_MATRIX(work, mla.query, shape.heads * (shape.nope + shape.rope), query_inputs, rows);
    ADD_MATRIX(work, mla.output, cell->hidden, shape.heads * shape.value, rows);
}

static void add_gqa_projections(CellWork *work, const Cell *cell, int rows) {
    int queries = cell->shape.heads * cell->head_size, keys = cell->key_heads * cell->head_size;
    ADD_MATRIX(work, gqa.qkv, queries + 2 * keys, cell->hidden, rows);
    ADD_MATRIX(work, gqa.output, cell->hidden, queries, rows);
}

static double attention_flops(const Cell *cell, const CellRequest *request) {
    MlaShape shape = cell->shape;
    const int key_and_value[ROUTES] = {[ROUTE_LATENT] = shape.rope + 2 * shape.latent,
                                       [ROUTE_SPARSE] = shape.rope + 2 * shape.latent,
                                       [ROUTE_EXPANDED] = shape.rope + shape.nope + shape.value,
                                       [ROUTE_HEADS] = shape.rope + shape.nope + shape.value,
                                       [ROUTE_GQA] = 2 * cell->head_size};
    double pairs = 0;
    for (int i = 0; i < request->span.row_count; i++) pairs += request_attended(cell, request, i);
    return 2 * pairs * shape.heads * key_and_value[request->route];
}

// A row that can list all that it sees needs no scores.
static void add_indexer(CellWork *work, IndexerShape shape, const CellRequest *request,
                        double key_bytes) {
    if (request->context > shape.top_k) work->bytes += request->context * key_bytes;
    for (int i = 0; i < request->span.row_count; i++) {
        int visible = request_visible(request, i);
        if (visible > shape.top_k) work->flops += 2.0 * visible * shape.heads * shape.width;
    }
}

CellWork cell_work(const Cell *cell, const CellRequests *requests, DType type) {
    MlaShape shape = cell->shape;
    double size = (double)dtype_size(type);
    ModelConfig config = cell_config(cell);
    CacheLayout cache = cache_layout_of(&config, type, ANY_LAYER, 1);
    CellWork work = {.cache_bytes_per_token = (double)cache_layout_token_bytes(&cache)};
    double entry = entry_bytes(cache.planes[0].format, cache.planes[0].width, type);
    int expanded_tokens = cell->scope == SCOPE_BLOCK ? requests->rows_by_route[ROUTE_HEADS] : 0;
    for (int i = 0; i < requests->count; i++) {
        const CellRequest *request = &requests->items[i];
        work.bytes += request_entries_read(cell, request) * entry;
        work.flops += attention_flops(cell, request);
        if (config.has_indexer[0]) {
            add_indexer(&work, cell->indexer, request, work.cache_bytes_per_token - entry);
        }
        if (request->route == ROUTE_EXPANDED) expanded_tokens += request->context;
    }
    if (expanded_tokens) {
        ADD_MATRIX(&work, mla.kv_b, shape.heads * (shape.nope + shape.value), shape.latent,
                   expanded_tokens);
    }
    if (cell->scope == SCOPE_BLOCK) {
        cell->key_heads ? add_gqa_projections(&work, cell, requests->rows)
                        : add_mla_projections(&work, cell, requests);
    }
    for (int i = 0; i < work.matrix_count; i++) {
        double elements = (double)work.matrices[i].rows * work.matrices[i].columns;
        work.bytes += elements * size;
        work.flops += 2 * elements * work.matrices[i].inputs;
    }
    return work;
}
