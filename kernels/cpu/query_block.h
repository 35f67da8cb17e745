// Attention of a block of queries over keys that arrive a tile at a time, by online softmax.
// Queries and scores lie transposed, with a lane for each query: the keys are then read as they
// lie in the cache, and the softmax vectorises without horizontal sums.
#pragma once

#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"

enum { KEY_TILE = 64 };

typedef struct {
    int lanes, key_width, value_width;
    float *queries;     // [key_width, lanes], scaled
    int32_t *visible;   // [lanes], never falling
    KeyRange *windows;  // optional [lanes]: other keys are hidden too
    bool started;       // it has had a tile
    float *scores;      // [KEY_TILE, lanes]
    float *peak, *mass; // [lanes] the largest score so far, and the sum of exp(score - peak)
    float *correction;  // [lanes]
    float *sums;        // [lanes, value_width]
} QueryBlock;

// Keys and values `first` to `first + count` of a context.
typedef struct {
    const float *keys, *values;
    int64_t stride;
    int first, count;
    Region next; // optional: the tile after it
} KeyTile;

// The caller then sets the queries and `visible`.
QueryBlock query_block_start(HostCarver *carver, int lanes, int key_width, int value_width);
// `queries` has a row for each lane.
void query_block_set(QueryBlock *block, int first_column, View queries, int columns, float scale);
void query_block_attend(QueryBlock *block, const KeyTile *tile);
// Writes a lane's output, and returns its log-sum-exp: zeros and -inf if it saw no key.
float query_block_finish(const QueryBlock *block, int lane, float *output);
