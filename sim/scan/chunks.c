#include "sim/scan/chunks.h"

static int trace_pages(const Trace *trace) {
    return divide_up(trace->length, CHUNK_PAGE_SIZE);
}

PageGeometry chunks_geometry(const TraceSet *traces, int capacity, int ahead) {
    int longest = 0;
    for (size_t i = 0; i < traces->count; i++) longest = max_int(longest, traces->items[i].length);
    int pages = divide_up(longest + ahead, CHUNK_PAGE_SIZE);
    // A chunk's first and last traces may reach far outside it; the others lie within.
    int within = divide_up(capacity, CHUNK_PAGE_SIZE) + MAX_PIECES;
    return (PageGeometry){MAX_PIECES, pages, CHUNK_PAGE_SIZE, 2 * pages + within};
}

void chunks_rewind(Chunks *chunks) {
    chunks->piece_count = chunks->rows = chunks->next_page = 0;
    chunks->first_state = chunks->next_trace = 0;
}

static void add_piece(Chunks *chunks, Piece piece) {
    piece.count =
        min_int(trace_state_count(piece.trace) - piece.first, chunks->capacity - chunks->rows);
    if (piece.count == 0) return;
    piece.first_row = chunks->rows;
    chunks->rows += piece.count;
    int32_t *pages = block_table_row(chunks->table, chunks->piece_count);
    for (int i = 0; i < trace_pages(piece.trace); i++) {
        pages[i] = (piece.first_page + i) % chunks->ring_pages;
    }
    chunks->next_page = (piece.first_page + trace_pages(piece.trace)) % chunks->ring_pages;
    chunks->pieces[chunks->piece_count++] = piece;
}

bool chunks_next(Chunks *chunks) {
    Piece last = chunks->piece_count ? chunks->pieces[chunks->piece_count - 1] : (Piece){0};
    chunks->first_state += chunks->rows;
    chunks->piece_count = chunks->rows = 0;
    last.first += last.count;
    if (last.trace) add_piece(chunks, last);
    while (chunks->rows < chunks->capacity && chunks->piece_count < MAX_PIECES &&
           chunks->next_trace < chunks->traces->count) {
        size_t index = chunks->next_trace++;
        add_piece(chunks, (Piece){.trace = &chunks->traces->items[index],
                                  .index = index,
                                  .first_page = chunks->next_page});
    }
    block_table_upload(chunks->table, chunks->device, 0, chunks->piece_count);
    return chunks->rows > 0;
}
