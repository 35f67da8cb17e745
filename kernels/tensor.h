// The plain data that operations share.
#pragma once

#include "base/portable.h"

// Activations and caches have the device's type, fp32 or bf16. Weights may have any. FP8 is e4m3.
// INT4 holds value + 8, and the first of a byte's two is its low half.
typedef enum { DTYPE_FP32, DTYPE_BF16, DTYPE_FP16, DTYPE_FP8, DTYPE_INT4 } DType;

enum { FP8_BLOCK = 128, INT4_BLOCK = 32 };

typedef struct {
    int bits;
    int block; // the adjacent weights of a row that share a scale; 0: there are no scales
} DTypeTraits;

HOST_AND_DEVICE DTypeTraits dtype_traits(DType type) {
    static const DTypeTraits traits[] = {
        {32, 0}, {16, 0}, {16, 0}, {8, FP8_BLOCK}, {4, INT4_BLOCK}};
    return traits[type];
}

HOST_AND_DEVICE size_t dtype_bytes(DType type, size_t count) {
    return (count * dtype_traits(type).bits + 7) / 8;
}

HOST_AND_DEVICE size_t dtype_size(DType type) {
    return dtype_bytes(type, 1);
}

// Rows of activations. Row i starts i * stride elements after `data`.
typedef struct {
    void *data;
    int64_t stride;
} View;

// Activations by row and head.
typedef struct {
    void *data;
    int64_t row_stride, head_stride;
} HeadView;

typedef enum { PATH_DECODE, PATH_PREFILL } AttentionPath;

// One request's rows, which are consecutive. Spans ascend by first_row; a filler has no rows.
typedef struct {
    int32_t first_row, row_count;
    int32_t request_slot; // its row of the block table
    int32_t path;         // an AttentionPath
} Span;

enum { NO_SLOT = -1, NO_ROW = -1, MAX_DRAFT_LENGTH = 32, MAX_QUERY_LENGTH = MAX_DRAFT_LENGTH + 1 };

// The ragged batch of one forward pass: prefill, verify and draft alike. The arrays are on the
// device and may change between replays of a graph; the counts are bucketed bounds, which may not.
typedef struct {
    int32_t *token, *position; // [count]
    int32_t *slot;             // [count] where the row's cache entry goes, or NO_SLOT
    int32_t *visible; // [count] the row sees its request slot's first `visible` entries; at least
                      // 1, and never falling within a span
    int32_t *source;  // [count] for a drafter's row, the row of the state that it takes, or NO_ROW
    Span *spans;      // [span_count]
    int32_t *live;    // [1] rows from here on are fillers, in no span; their results mean nothing
    int count, span_count;
    int decode_query_length;  // bounds row_count on the decode path; 0 if no span takes it
    int prefill_query_length; // likewise on the prefill path
    int max_context;          // bounds `visible`
    int prefill_context;      // bounds the sum, over prefill spans, of their last row's `visible`
} Rows;

typedef enum {
    CACHE_PLAIN,     // the device's type
    CACHE_FP8,       // e4m3, of each value over the layer's scale
    CACHE_FP8_TILES, // e4m3 with a scale per FP8_BLOCK values, then a bf16 tail: fp8_ds_mla
    CACHE_SCALES,    // fp32 on any device: the scales of another plane
} CacheEncoding;

// How a slot holds its values; kernels/cache_entry.h has the bytes.
typedef struct {
    CacheEncoding encoding;
    int tail;                 // CACHE_FP8_TILES: the last so many values are bf16
    float scale, value_scale; // CACHE_FP8; the second is for the values of grouped-query attention
} EntryFormat;

// One plane of one layer's cache. Entry i of a request slot lies in slot
// block_table[request slot * pages_per_request + i / page_size] * page_size + i % page_size.
// A slot that no row of a span can see may hold anything, NaN included.
typedef struct {
    void *entries; // [pages * page_size, width]
    const int32_t *block_table;
    int pages_per_request, page_size, pages, width;
    EntryFormat format;
} PagedCache;

HOST_AND_DEVICE int32_t cache_slot(const PagedCache *cache, int request_slot, int index) {
    int32_t page = cache->block_table[(int64_t)request_slot * cache->pages_per_request +
                                      index / cache->page_size];
    return page * cache->page_size + index % cache->page_size;
}

// Sizes in elements. Every production model has latent 512 and rope 64.
typedef struct {
    int heads, latent, rope, nope, value;
} MlaShape;

// Sparse MLA's indexer: a row has `heads` queries of `width`, and attends to `top_k` entries.
typedef struct {
    int heads, width, top_k;
} IndexerShape;

// Grouped-query attention: heads / key_heads consecutive query heads share a key and a value.
typedef struct {
    int heads, key_heads, head_size;
} GqaShape;
