// Builds the rows of a round's three passes.
#pragma once

#include "sim/spec/tasks/round_args.h"

// Where a row belongs. A filler has no request.
typedef struct {
    RoundRequest *request;
    int request_index, offset;
} RowOwner;

HOST_AND_DEVICE RowOwner row_owner(const RoundArgs *args, int row) {
    int low = 0, high = args->rows.span_count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (args->requests[middle].spans[args->pass].first_row <= row) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    const Span *span = &args->requests[low].spans[args->pass];
    RowOwner owner = {NULL, low, row - span->first_row};
    if (owner.offset < span->row_count) owner.request = &args->requests[low];
    return owner;
}

// Makes the row a filler, and lays down the span that has its index.
HOST_AND_DEVICE RowOwner begin_row(const RoundArgs *args, int row) {
    const Rows *rows = &args->rows;
    if (row < rows->span_count) {
        Span span = args->requests[row].spans[args->pass];
        rows->spans[row] = span;
        if (row == rows->span_count - 1) *rows->live = span.first_row + span.row_count;
    }
    rows->token[row] = 0;
    rows->position[row] = 0;
    rows->slot[row] = NO_SLOT;
    rows->visible[row] = 1;
    rows->source[row] = NO_ROW;
    return row_owner(args, row);
}

// A causal row: it writes its own slot and sees all up to it.
HOST_AND_DEVICE void place_row(const RoundArgs *args, int row, int request_slot, int token,
                               int position) {
    args->rows.token[row] = token;
    args->rows.position[row] = position;
    args->rows.slot[row] = cache_slot(&args->pages, request_slot, position);
    args->rows.visible[row] = position + 1;
}

// Of the row that gave d1. Draft step j stands j further on.
HOST_AND_DEVICE int first_draft_position(const RoundArgs *args, const RoundRequest *request) {
    return request->position - 1 + args->shift;
}

HOST_AND_DEVICE void build_draft_row(const RoundArgs *args, int row) {
    const RoundRequest *request = begin_row(args, row).request;
    if (!request) return;
    place_row(args, row, request->request_slot, request->drafts[args->step - 1],
              first_draft_position(args, request) + args->step);

    if (!args->padding.lowers_length) args->rows.visible[row] += request->last_rejected;
}

// Its entries are written over by the catch-up, or by the next block.
HOST_AND_DEVICE void build_block_row(const RoundArgs *args, int row) {
    RowOwner owner = begin_row(args, row);
    const RoundRequest *request = owner.request;
    if (!request) return;
    place_row(args, row, request->request_slot,
              owner.offset ? args->block.mask_token : request->text[0],
              request->position + owner.offset);
    args->rows.visible[row] = request->position + request->spans[PASS_DRAFT].row_count;
    if (!args->padding.lowers_length) args->rows.visible[row] += request->last_rejected;
}

HOST_AND_DEVICE int draft_or_zero(const RoundRequest *request, int index) {
    return index < request->drafted ? request->drafts[index] : 0;
}

HOST_AND_DEVICE void build_verify_row(const RoundArgs *args, int row) {
    RowOwner owner = begin_row(args, row);
    const RoundRequest *request = owner.request;
    Sampling greedy = {0, 1, 0};
    args->choices.sampling[row] = request ? request->sampling : greedy;
    args->choices.judged[row] = request ? draft_or_zero(request, owner.offset) : 0;
    if (!request) return;
    int token = owner.offset == 0 ? request->text[0] : request->drafts[owner.offset - 1];
    place_row(args, row, request->request_slot, token, request->position + owner.offset);
}

HOST_AND_DEVICE void build_catch_up_row(const RoundArgs *args, int row) {
    RowOwner owner = begin_row(args, row);
    const RoundRequest *request = owner.request;
    int offset = owner.offset;
    args->state_owner[row] =
        request && offset == request->accepted ? request->request_slot : NO_ROW;
    if (!request) return;
    bool rejected = offset > request->accepted;
    int token = rejected ? draft_or_zero(request, offset) : request->text[offset + 1];
    place_row(args, row, request->request_slot, token, request->position + offset + args->shift);
    args->rows.source[row] = request->spans[PASS_VERIFY].first_row + offset;
    if (offset > request->drafted || (rejected && !args->padding.writes_rejected)) {
        args->rows.slot[row] = NO_SLOT;
    }
}

HOST_AND_DEVICE void note_site(const RoundArgs *args, int row) {
    RowOwner owner = row_owner(args, row);
    if (!owner.request) return;
    bool drafting = args->pass == PASS_DRAFT;
    int draft = args->block.drafts ? owner.offset - args->block.lead_rows
                : drafting         ? args->step
                                   : 0;
    if (drafting ? draft < 0 : args->block.drafts || owner.offset != owner.request->accepted)
        return;
    DraftSite site = {args->rows.position[row], args->rows.slot[row], args->rows.visible[row]};
    args->sites[owner.request_index * MAX_DRAFT_LENGTH + draft] = site;
}
