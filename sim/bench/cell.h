// One cell of a bench sweep: a batch of requests, and the way that attention serves it.
#pragma once

#include "kernels/attention.h"
#include "sim/model/families/config.h"
#include "sim/spec/options.h"

typedef enum {
    SCOPE_KERNEL, // from rotated queries to the heads' outputs
    SCOPE_BLOCK,  // a layer's whole attention block, with its projections
} Scope;

typedef enum { LENGTHS_UNIFORM, LENGTHS_RAGGED } Lengths;

enum { MAX_CELL_HEADS = 128, MAX_CELL_CONTEXT = 1 << 20, MAX_CELL_TOKENS = 1 << 29 };

typedef struct {
    Scope scope;
    MlaShape shape;
    int key_heads,
        head_size;        // with key heads it is grouped-query, and `shape` gives only the heads
    IndexerShape indexer; // with a top_k, MLA is sparse
    double list_overlap;  // SCOPE_KERNEL only: the share of a list that a request's rows all have
    CacheDtype cache_dtype;
    int hidden, q_lora_rank; // SCOPE_BLOCK only
    int batch_size, q_len;
    int context; // the mean over requests, their query tokens included
    Lengths lengths;
    bool ragged_queries;
    int page_size;
    AttentionKind attention;
    QueryLen query_len;
    Planner planner;
    DecodeKernel decode_kernel;
    bool cuda_graph;
    uint64_t seed;
} Cell;

// A model that has nothing but the cell's attention.
ModelConfig cell_config(const Cell *cell);

// The streams of random numbers under a cell's seed.
typedef enum {
    STREAM_CONTEXTS,
    STREAM_QUERIES,
    STREAM_PAGES,
    STREAM_DATA,
    STREAM_CHECK,
    STREAM_LISTS
} CellStream;
