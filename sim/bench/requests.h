// The requests of a cell: their lengths, and the attention path that each takes.
#pragma once

#include "sim/bench/cell.h"
#include "sim/model/rows.h"

typedef enum { ROUTE_LATENT, ROUTE_EXPANDED, ROUTE_HEADS, ROUTE_GQA, ROUTE_SPARSE, ROUTES } Route;

typedef struct {
    Span span; // its request slot is its index
    int context;
    Route route; // the operation that serves it
} CellRequest;

typedef struct {
    CellRequest *items;
    int count, rows, longest;
    int rows_by_route[ROUTES];
    PageGeometry geometry;
} CellRequests;

// The caller frees `items`.
CellRequests cell_requests(const Cell *cell);
// How many entries the request's row number `index` sees.
int request_visible(const CellRequest *request, int index);
// Gives each request shuffled pages, and puts the table and the rows on the device.
Rows requests_upload(const CellRequests *requests, uint64_t seed, BlockTable *table,
                     RowBuffer *buffer, Device *device);
