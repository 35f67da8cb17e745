// Walks the traces' positions in chunks, lending each trace pages from a ring while it is in one.
#pragma once

#include "sim/model/cache.h"
#include "sim/scan/states.h"

// One trace's part of a chunk. Its request slot is its index in the chunk.
typedef struct {
    const Trace *trace;
    size_t index;
    int first, count; // positions
    int first_row;
    int first_page;
} Piece;

enum { MAX_PIECES = 64, CHUNK_PAGE_SIZE = 64 };

typedef struct {
    const TraceSet *traces;
    const BlockTable *table;
    Device *device;
    int capacity, ring_pages;
    Piece pieces[MAX_PIECES];
    int piece_count, rows;
    size_t first_state; // the row of States at which this chunk starts
    size_t next_trace;
    int next_page;
} Chunks;

// What chunks of so many rows need, where a row may stand `ahead` positions past its trace.
PageGeometry chunks_geometry(const TraceSet *traces, int capacity, int ahead);
void chunks_rewind(Chunks *chunks);
// False after the last. It uploads the block table, so the last chunk must have been waited for.
bool chunks_next(Chunks *chunks);
