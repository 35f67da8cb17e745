// Arguments of sparse MLA's operations. An indexer scores all that a row sees, and the row attends
// to the best entries only. They serve the spans of both paths.
#pragma once

#include "kernels/attention.h"
#include "kernels/cache_entry.h"

// One layer's indexer keys, by cache slot.
typedef struct {
    void *values;  // [slots, width]: E4M3 if there are scales, else of the device's type
    float *scales; // [slots], multiplied in
} IndexerKeys;

#define INDEXER_EPSILON 1e-6f

// The power of two that brings a key or a query within E4M3's range.
HOST_AND_DEVICE float indexer_scale(float largest_magnitude) {
    return power_of_two_above(fmaxf(largest_magnitude, 1e-4f) / FP8_MAX);
}

// Gives each live row's key a LayerNorm, rotates the start of it and of the row's queries, rounds
// both to the keys' type, and copies the key to the row's slot.
typedef struct {
    View key;   // [width]
    View query; // [heads, width]
    const float *gain, *bias;
    const float *rotations; // as in RopeAndCacheArgs
    int rope;
    bool interleaved;
    void *queries;  // the result: [rows, heads, width], dense
    float *weights; // [rows, heads], multiplied in place by the query's scale / sqrt(heads * width)
    IndexerKeys keys;
    Rows rows;
    IndexerShape shape;
} IndexRowsArgs;

// For each row, a count and then that many cache slots.
typedef struct {
    int32_t *data;
    int stride;
} SlotLists;

// Lists move as rows of activations, so they are whole vectors long.
HOST_AND_DEVICE int slot_list_stride(int capacity) {
    return round_up(1 + capacity, 4);
}

HOST_AND_DEVICE int32_t *slot_list(SlotLists lists, int64_t row) {
    return lists.data + row * lists.stride;
}

// Lists the `top_k` entries with the highest sum, over heads, of weight * max(0, query · key), in
// the order of the context. Ties go to the earlier entry.
typedef struct {
    const void *queries; // these two as index_rows left them
    const float *weights;
    IndexerKeys keys;
    PagedCache pages; // only its block table is used
    Tail tail;
    SlotLists lists;
    Rows rows;
    IndexerShape shape;
    DecodeKernel kernel;
} SelectEntriesArgs;

HOST_AND_DEVICE int candidate_count(const SelectEntriesArgs *args, int row) {
    KeyRange tail = tail_slots(args->tail, row, args->rows.slot[row], 0);
    return args->rows.visible[row] + tail.end - tail.first;
}

HOST_AND_DEVICE int32_t candidate_slot(const SelectEntriesArgs *args, int request_slot, int row,
                                       int index) {
    int in_tail = index - args->rows.visible[row];
    return in_tail < 0 ? cache_slot(&args->pages, request_slot, index)
                       : tail_slots(args->tail, row, args->rows.slot[row], 0).first + in_tail;
}

// Multi-query attention of each live row over the latents in its list. An empty list gives zeros.
typedef struct {
    const void *query; // [rows, heads, latent + rope], dense
    void *output;      // [rows, heads, latent], dense
    PagedCache cache;
    SlotLists lists;
    Rows rows;
    MlaShape shape;
    float scale;
    DecodeKernel kernel;
} AttendSparseArgs;
