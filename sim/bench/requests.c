#include "sim/bench/requests.h"

#include "base/memory.h"
#include "base/random.h"
#include "sim/spec/round_layout.h"

// Ragged contexts come in pairs around the mean, so the batch holds as many tokens as a uniform
// one.
static int context_of(const Cell *cell, int index) {
    bool unpaired = index == cell->batch_size - 1 && index % 2 == 0;
    if (cell->lengths == LENGTHS_UNIFORM || unpaired) return cell->context;
    Rng rng = {random_key(cell->seed, STREAM_CONTEXTS), index / 2};
    int distance = rng_between(&rng, 0, cell->context - cell->q_len);
    return cell->context + (index % 2 ? -distance : distance);
}

static int query_length_of(const Cell *cell, int index) {
    Rng rng = {random_key(cell->seed, STREAM_QUERIES), index};
    return cell->ragged_queries && index > 0 ? rng_between(&rng, 1, cell->q_len) : cell->q_len;
}

static Route route_of(const Cell *cell, const Span *span) {
    if (cell->key_heads) return ROUTE_GQA;
    if (cell->attention == ATTENTION_MHA) return ROUTE_HEADS;
    if (cell->indexer.top_k) return ROUTE_SPARSE;
    return span->path == PATH_DECODE ? ROUTE_LATENT : ROUTE_EXPANDED;
}

CellRequests cell_requests(const Cell *cell) {
    int count = cell->batch_size;
    RoundRequest *round = NEW(RoundRequest, count);
    for (int i = 0; i < count; i++) {
        round[i].request_slot = i;
        round[i].spans[PASS_VERIFY].row_count = query_length_of(cell, i);
    }
    Rows rows = {0};
    QueryLen query_len =
        cell->key_heads || cell->indexer.top_k ? QUERY_LEN_VARLEN : cell->query_len;
    lay_out(&(RoundLayout){.query_len = query_len}, round, count, PASS_VERIFY, 0, &rows);

    CellRequests requests = {.items = NEW(CellRequest, count), .count = count, .rows = rows.count};
    int pages = 0;
    for (int i = 0; i < count; i++) {
        const Span *span = &round[i].spans[PASS_VERIFY];
        CellRequest request = {*span, context_of(cell, i), route_of(cell, span)};
        requests.items[i] = request;
        requests.rows_by_route[request.route] += span->row_count;
        requests.longest = max_int(requests.longest, request.context);
        pages += divide_up(request.context, cell->page_size);
    }
    requests.geometry =
        (PageGeometry){count, divide_up(requests.longest, cell->page_size), cell->page_size, pages};
    free(round);
    return requests;
}

int request_visible(const CellRequest *request, int index) {
    return request->context - request->span.row_count + index + 1;
}

static void deal_pages(const CellRequests *requests, uint64_t seed, BlockTable *table) {
    int32_t *shuffled = NEW(int32_t, table->geometry.pages);
    Rng rng = {.key = random_key(seed, STREAM_PAGES)};
    for (int page = 0; page < table->geometry.pages; page++) {
        int place = rng_between(&rng, 0, page);
        shuffled[page] = shuffled[place];
        shuffled[place] = page;
    }
    const int32_t *next = shuffled;
    for (int request_slot = 0; request_slot < requests->count; request_slot++) {
        int pages = divide_up(requests->items[request_slot].context, table->geometry.page_size);
        for (int i = 0; i < pages; i++) block_table_row(table, request_slot)[i] = *next++;
    }
    free(shuffled);
}

Rows requests_upload(const CellRequests *requests, uint64_t seed, BlockTable *table,
                     RowBuffer *buffer, Device *device) {
    deal_pages(requests, seed, table);
    block_table_upload(table, device, 0, requests->count);
    rows_begin(buffer);
    for (int request_slot = 0; request_slot < requests->count; request_slot++) {
        const CellRequest *request = &requests->items[request_slot];
        rows_add_span(buffer, request_slot, request->span.path);
        for (int i = 0; i < request->span.row_count; i++) {
            rows_add(buffer, causal_row(table, request_slot, 0, request_visible(request, i) - 1));
        }
    }
    return rows_upload(buffer, device);
}
