// A ragged batch over a paged cache, with shuffled pages and request slots and NaN in every unused
// slot.
#pragma once

#include "kernels/reference.h"
#include "tests/support/rig.h"

typedef struct {
    int rows;    // 0 makes a filler span
    int context; // what its last row sees
    AttentionPath path;
    bool flat; // every row sees the whole context, instead of one entry more than the row before
} Request;

typedef struct {
    Rows rows, host_rows;
    PagedCache cache, host_cache; // the host's has no entries
    Array entries;
} PagedBatch;

enum { FILLER_ROWS = 3 };

// Each row's slot is that of the last entry that it sees. FILLER_ROWS follow the live rows.
PagedBatch paged_batch(Rig *rig, const Request *requests, int count, int page_size, int width);
// Puts the cache into an FP8 format, and leaves the exact values of its codes in `entries.values`.
// `head_size` is that of grouped-query attention, whose values have their own scale, or else 0.
void paged_batch_encode(Rig *rig, PagedBatch *batch, EntryFormat format, int head_size);
// Reserves scratch memory for exactly this batch.
void paged_batch_reserve(Rig *rig, const PagedBatch *batch, MlaShape shape);
// The kernels divide their work by this number, so a test can pretend to another card.
int *rig_processors(const Rig *rig);
double *paged_entry(const PagedBatch *batch, int request_slot, int index);
