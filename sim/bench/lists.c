#include "sim/bench/lists.h"

#include "base/memory.h"
#include "base/random.h"
#include "sim/model/attention/indexer.h"

#include <math.h>
#include <string.h>

int request_attended(const Cell *cell, const CellRequest *request, int index) {
    int visible = request_visible(request, index);
    return request->route == ROUTE_SPARSE ? min_int(visible, cell->indexer.top_k) : visible;
}

// Those that all the request's rows list. Each row draws the rest on its own.
static int common_entries(const Cell *cell, const CellRequest *request) {
    double overlap = cell->scope == SCOPE_KERNEL ? cell->list_overlap : 0;
    return (int)lround(overlap * request_attended(cell, request, 0));
}

double request_entries_read(const Cell *cell, const CellRequest *request) {
    if (request->route != ROUTE_SPARSE) return request->context;
    int common = common_entries(cell, request);
    double unread = request_visible(request, 0) - common - 1;
    for (int i = 0; i < request->span.row_count; i++) {
        double left_out = request_visible(request, i) - request_attended(cell, request, i);
        unread = (unread + 1) * left_out / max_int(request_visible(request, i) - common, 1);
    }
    return request->context - unread;
}

static void choose_more(Rng *rng, bool *chosen, int visible, int count) {
    while (count > 0) {
        bool *entry = &chosen[rng_between(rng, 0, visible - 1)];
        count -= !*entry;
        *entry = true;
    }
}

static void draw_lists(const Cell *cell, const CellRequest *request, const BlockTable *table,
                       SlotLists lists) {
    int request_slot = request->span.request_slot, common = common_entries(cell, request);
    Rng rng = {.key = random_key(random_key(cell->seed, STREAM_LISTS), request_slot)};
    bool *by_all = NEW(bool, request->context), *chosen = NEW(bool, request->context);
    choose_more(&rng, by_all, request_visible(request, 0), common);
    for (int i = 0; i < request->span.row_count; i++) {
        int32_t *list = slot_list(lists, request->span.first_row + i);
        int visible = request_visible(request, i);
        memcpy(chosen, by_all, visible * sizeof *chosen);
        choose_more(&rng, chosen, visible, request_attended(cell, request, i) - common);
        for (int entry = 0; entry < visible; entry++) {
            if (chosen[entry]) list[++list[0]] = block_table_slot(table, request_slot, entry);
        }
    }
    free(by_all);
    free(chosen);
}

void lists_upload(const Cell *cell, const CellRequests *requests, const BlockTable *table,
                  const Forward *forward) {
    SlotLists on_device = indexer_lists(forward);
    size_t words = (size_t)requests->rows * on_device.stride;
    SlotLists lists = {NEW(int32_t, words), on_device.stride};
    for (int i = 0; i < requests->count; i++) draw_lists(cell, &requests->items[i], table, lists);
    device_upload(forward->device, on_device.data, lists.data, words * sizeof *lists.data);
    free(lists.data);
}
