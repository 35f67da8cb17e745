#include "sim/model/rows.h"

enum { TOKEN, POSITION, SLOT, VISIBLE, SOURCE, DESTINATION, COLUMNS };
enum { SPAN_WORDS = sizeof(Span) / sizeof(int32_t) };

static size_t block_words(const RowBuffer *buffer) {
    return (size_t)COLUMNS * buffer->capacity + (size_t)SPAN_WORDS * buffer->span_capacity + 1;
}

void row_buffer_allocate(RowBuffer *buffer, Pool *pool, int rows, int spans) {
    // Every array starts on 16 bytes, for vector loads.
    *buffer = (RowBuffer){.capacity = round_up(rows, 4), .span_capacity = spans};
    buffer->host = STAGING_NEW(pool, int32_t, block_words(buffer));
    buffer->device = POOL_NEW(pool, int32_t, block_words(buffer));
}

static int32_t *column(const RowBuffer *buffer, int32_t *block, int index) {
    return block + (size_t)index * buffer->capacity;
}

static void point_at(Rows *rows, const RowBuffer *buffer, int32_t *block) {
    rows->token = column(buffer, block, TOKEN);
    rows->position = column(buffer, block, POSITION);
    rows->slot = column(buffer, block, SLOT);
    rows->visible = column(buffer, block, VISIBLE);
    rows->source = column(buffer, block, SOURCE);
    rows->spans = (Span *)column(buffer, block, COLUMNS);
    rows->live = block + block_words(buffer) - 1;
}

Rows row_buffer_view(const RowBuffer *buffer) {
    Rows rows = {0};
    point_at(&rows, buffer, buffer->device);
    return rows;
}

int32_t *row_buffer_destinations(const RowBuffer *buffer) {
    return column(buffer, buffer->device, DESTINATION);
}

void rows_begin(RowBuffer *buffer) {
    buffer->built = (Rows){0};
    point_at(&buffer->built, buffer, buffer->host);
}

void rows_add_span(RowBuffer *buffer, int request_slot, AttentionPath path) {
    Rows *rows = &buffer->built;
    rows->spans[rows->span_count++] =
        (Span){.first_row = rows->count, .request_slot = request_slot, .path = path};
}

static void put_row(RowBuffer *buffer, int index, Row row) {
    Rows *rows = &buffer->built;
    rows->token[index] = row.token;
    rows->position[index] = row.position;
    rows->slot[index] = row.slot;
    rows->visible[index] = row.visible;
    rows->source[index] = row.source;
    column(buffer, buffer->host, DESTINATION)[index] = NO_ROW;
}

void rows_add(RowBuffer *buffer, Row row) {
    Rows *rows = &buffer->built;
    rows->spans[rows->span_count - 1].row_count++;
    put_row(buffer, rows->count++, row);
}

void rows_keep(RowBuffer *buffer, int row, int destination) {
    column(buffer, buffer->host, DESTINATION)[row] = destination;
}

Row causal_row(const BlockTable *table, int request_slot, int token, int position) {
    return (Row){token, position, block_table_slot(table, request_slot, position), position + 1,
                 NO_ROW};
}

void rows_cover(Rows *rows, const Span *span, int visible) {
    rows->max_context = max_int(rows->max_context, visible);
    if (span->path == PATH_DECODE) {
        rows->decode_query_length = max_int(rows->decode_query_length, span->row_count);
    } else {
        rows->prefill_query_length = max_int(rows->prefill_query_length, span->row_count);
        rows->prefill_context += visible;
    }
}

Rows rows_upload(RowBuffer *buffer, Device *device) {
    return rows_upload_filled(buffer, device, 0);
}

Rows rows_upload_filled(RowBuffer *buffer, Device *device, int count) {
    Rows rows = buffer->built;
    *rows.live = rows.count;
    while (rows.count < count) {
        put_row(buffer, rows.count++, (Row){.slot = NO_SLOT, .visible = 1, .source = NO_ROW});
    }
    for (int i = 0; i < rows.span_count; i++) {
        const Span *span = &rows.spans[i];
        rows_cover(&rows, span, rows.visible[span->first_row + span->row_count - 1]);
    }
    device_upload(device, buffer->device, buffer->host, block_words(buffer) * sizeof(int32_t));
    point_at(&rows, buffer, buffer->device);
    return rows;
}
