// The faults that rewrite a drafter's rows after the correct builder. See sim/spec/faults.c.
#pragma once

#include "sim/spec/tasks/rows.h"

// The slot buffer's tail still points into live requests.
HOST_AND_DEVICE void spoil_filler(const RoundArgs *args, int row) {
    int index = row - *args->rows.live; // one filler to a request, so that no two writes race
    if (index >= args->rows.span_count || args->requests[index].request_slot == NO_ROW) return;
    const RoundRequest *victim = &args->requests[index];
    int position = max_int(first_draft_position(args, victim) - 1, 0);
    args->rows.slot[row] = cache_slot(&args->pages, victim->request_slot, position);
}

HOST_AND_DEVICE void spoil_draft_row(const RoundArgs *args, int row, const RoundRequest *request) {
    int first = first_draft_position(args, request);
    if (args->row_faults & ROWS_OLD_PAGE) {
        int page_size = args->pages.page_size;
        int page_start = cache_slot(&args->pages, request->request_slot, first - first % page_size);
        args->rows.slot[row] = page_start + (first + args->step) % page_size;
    }
    if (args->row_faults & ROWS_ONE_SLOT)
        args->rows.slot[row] = cache_slot(&args->pages, request->request_slot, first + 1);
    if (args->row_faults & ROWS_POSITION_FROZEN) args->rows.position[row] = first;
    if (args->row_faults & ROWS_POSITION_OFF_BY_ONE) args->rows.position[row]++;
}

HOST_AND_DEVICE void spoil_row(const RoundArgs *args, int row) {
    RowOwner owner = row_owner(args, row);
    const RoundRequest *request = owner.request;
    if (!request) {
        if (args->row_faults & ROWS_FILLER_WRITES) spoil_filler(args, row);
    } else if (args->pass == PASS_DRAFT) {
        spoil_draft_row(args, row, request);
    } else if (args->row_faults & ROWS_NO_CATCH_UP) {
        // The last draft has no row of its own, so it left no entry to keep.
        int kept = min_int(request->accepted, request->drafted - 1);
        if (owner.offset < kept) args->rows.slot[row] = NO_SLOT;
    }
}
