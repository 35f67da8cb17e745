// The weights that a cell uses, and the least work that one call must do.
#pragma once

#include "sim/bench/requests.h"
#include "sim/model/weights.h"

typedef struct {
    size_t offset; // of its Weight in LayerWeights
    int rows, columns;
    int inputs; // the rows of activations that one call multiplies by it
} CellMatrix;

enum { MAX_CELL_MATRICES = 8 };

typedef struct {
    CellMatrix matrices[MAX_CELL_MATRICES];
    int matrix_count;
    double cache_bytes_per_token;
    double bytes; // each cached token that is read and each weight, once
    double flops; // of the cell's own path, without masked scores
} CellWork;

CellWork cell_work(const Cell *cell, const CellRequests *requests, DType type);
