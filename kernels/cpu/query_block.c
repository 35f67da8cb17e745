#include "kernels/cpu/query_block.h"

#include "kernels/cpu/small_product.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector.h"

#include <float.h>

enum { LANE_GROUP = 16 }; // the widest vector

QueryBlock query_block_start(HostCarver *carver, int lanes, int key_width, int value_width) {
    QueryBlock block = {.lanes = lanes, .key_width = key_width, .value_width = value_width};
    block.queries = carve_floats(carver, key_width, lanes);
    block.visible = CARVE(carver, int32_t, lanes);
    block.scores = carve_floats(carver, KEY_TILE, lanes);
    block.peak = CARVE(carver, float, lanes);
    block.mass = CARVE(carver, float, lanes);
    block.correction = CARVE(carver, float, lanes);
    block.sums = carve_floats(carver, lanes, value_width);
    for (int lane = 0; carver->data && lane < lanes; lane++) {
        block.peak[lane] = -FLT_MAX;
        block.mass[lane] = 0;
    }
    return block;
}

void query_block_set(QueryBlock *block, int first_column, View queries, int columns, float scale) {
    View to = {block->queries + first_column * block->lanes, block->lanes};
    transpose(to, (BlasMatrix){queries.data, queries.stride, false}, block->lanes, columns, scale);
}

// Turns the scores of the lanes from `from` on into weights, and updates their peak and mass.
VECTORIZED static void weigh_scores(QueryBlock *block, const KeyTile *tile, int from) {
    int lanes = block->lanes, hidden_until = from;
    float *peak = block->peak, *mass = block->mass, *correction = block->correction;
    memcpy(correction + from, peak + from, (lanes - from) * sizeof(float));
    for (int key = 0; key < tile->count; key++) {
        float *scores = block->scores + key * lanes;
        while (block->visible[hidden_until] <= tile->first + key) hidden_until++;
        for (int lane = from; lane < hidden_until; lane++) scores[lane] = -INFINITY;
        for (int lane = hidden_until; block->windows && lane < lanes; lane++) {
            KeyRange seen = block->windows[lane];
            if (tile->first + key < seen.first || tile->first + key >= seen.end)
                scores[lane] = -INFINITY;
        }
#pragma omp simd
        for (int lane = from; lane < lanes; lane++) {
            peak[lane] = scores[lane] > peak[lane] ? scores[lane] : peak[lane];
        }
    }
#pragma omp simd
    for (int lane = from; lane < lanes; lane++) {
        correction[lane] = exp_nonpositive(correction[lane] - peak[lane]);
        mass[lane] *= correction[lane];
    }
    for (int key = 0; key < tile->count; key++) {
        float *scores = block->scores + key * lanes;
#pragma omp simd
        for (int lane = from; lane < lanes; lane++) {
            scores[lane] = exp_nonpositive(scores[lane] - peak[lane]);
            mass[lane] += scores[lane];
        }
    }
}

void query_block_attend(QueryBlock *block, const KeyTile *tile) {
    int lanes = block->lanes, width = block->value_width, from = 0;
    while (block->started && from + LANE_GROUP < lanes &&
           block->visible[from + LANE_GROUP - 1] <= tile->first) {
        from += LANE_GROUP;
    }
    small_multiply(&(Gemm){.left = {tile->keys, tile->stride, false},
                           .right = {block->queries + from, lanes, false},
                           .output = {block->scores + from, lanes},
                           .rows = tile->count,
                           .columns = lanes - from,
                           .depth = block->key_width,
                           .next = tile->next});
    weigh_scores(block, tile, from);
    for (int lane = from; block->started && lane < lanes; lane++) {
        float *sums = block->sums + lane * width;
        if (block->correction[lane] != 1) vector_scale(sums, sums, block->correction[lane], width);
    }
    small_multiply(&(Gemm){.left = {block->scores + from, lanes, true},
                           .right = {tile->values, tile->stride, false},
                           .output = {block->sums + from * width, width},
                           .rows = lanes - from,
                           .columns = width,
                           .depth = tile->count,
                           .accumulate = block->started});
    block->started = true;
}

float query_block_finish(const QueryBlock *block, int lane, float *output) {
    int width = block->value_width;
    if (block->mass[lane] == 0) {
        memset(output, 0, width * sizeof *output);
        return -INFINITY;
    }
    vector_scale(output, block->sums + lane * width, 1 / block->mass[lane], width);
    return block->peak[lane] + logf(block->mass[lane]);
}
