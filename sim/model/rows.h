// Room for the rows of a pass, and a builder for the passes whose rows the host knows.
#pragma once

#include "sim/model/cache.h"

typedef struct {
    int32_t token, position, slot, visible, source;
} Row;

typedef struct {
    int32_t *host, *device; // one block each, so that one copy moves it
    int capacity, span_capacity;
    Rows built; // over the host's block
} RowBuffer;

void row_buffer_allocate(RowBuffer *buffer, Pool *pool, int rows, int spans);
// The device's arrays, with every count zero.
Rows row_buffer_view(const RowBuffer *buffer);
// On the device, by row: where the caller keeps its result, or NO_ROW.
int32_t *row_buffer_destinations(const RowBuffer *buffer);

// The last upload must have been waited for.
void rows_begin(RowBuffer *buffer);
void rows_add_span(RowBuffer *buffer, int request_slot, AttentionPath path);
void rows_add(RowBuffer *buffer, Row row); // to the last span
void rows_keep(RowBuffer *buffer, int row, int destination);
// A row that writes its own slot and sees all up to it.
Row causal_row(const BlockTable *table, int request_slot, int token, int position);
Rows rows_upload(RowBuffer *buffer, Device *device);
// With fillers after the rows that were built, up to `count`.
Rows rows_upload_filled(RowBuffer *buffer, Device *device, int count);

// Raises the bounds of `rows` to cover a span whose last row sees `visible` entries.
void rows_cover(Rows *rows, const Span *span, int visible);
