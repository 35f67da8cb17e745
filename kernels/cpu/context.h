// How the CPU's attention reads a paged cache.
#pragma once

#include "kernels/cpu/query_block.h"

// Some columns of one request slot's entries.
typedef struct {
    const PagedCache *cache;
    int request_slot, length, first_column, columns;
    float *gathered;   // [KEY_TILE, columns]
    int value_columns; // the last so many take the format's value_scale
} Context;

// Points into the cache where the tile lies in one plain page. Else it gathers the tile, so that
// the page size changes no result.
KeyTile context_tile(const Context *context, int first);

// Fails the device on a span beyond its bound, which either back end would cut short in silence.
bool spans_fit(CpuDevice *device, const Rows *rows, AttentionPath path);

typedef struct {
    View keys, values; // by slot
    int key_width, value_width;
    KeyRange slots;
} TailKeys;

// Keys start the context's columns, and values start at `value_column`.
TailKeys context_tail(const Context *context, KeyRange slots, int key_width, int value_column,
                      int value_width);

// Merges a query's attention over a tail into `output`, and returns the new lse.
float merge_tail(const TailKeys *tail, const float *query, float scale, float *output, float lse);
