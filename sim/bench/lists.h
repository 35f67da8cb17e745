// Sparse attention's lists, where a cell leaves out the indexer that would choose them.
#pragma once

#include "sim/bench/requests.h"
#include "sim/model/forward.h"

// How many entries the request's row number `index` attends to.
int request_attended(const Cell *cell, const CellRequest *request, int index);
// How many of the request's entries some row attends to, on average over seeds.
double request_entries_read(const Cell *cell, const CellRequest *request);
// Draws every row's list, and puts it where the indexer would.
void lists_upload(const Cell *cell, const CellRequests *requests, const BlockTable *table,
                  const Forward *forward);
