// A cell's random data on a device. Successive calls take successive layers, each with a cache and
// weights of its own, so that a call finds none of them in the GPU's L2, as in a real model.
#pragma once

#include "sim/bench/work.h"
#include "sim/engine/engine.h"
#include "sim/model/forward.h"

enum { ROTATED_BYTES = 256 << 20, MAX_FIXTURE_LAYERS = 1024 };

// It points into itself, so it must not be moved.
typedef struct {
    Cell cell;
    CellRequests requests;
    CellWork work;
    int layers;
    Pool pool;
    Model model; // only its shape
    Forward forward;
    BlockTable table;
    RowBuffer row_buffer;
    Rows rows;
    Cache cache;
    LayerWeights weights; // of the first layer; the others' matrices follow each of these
    float *gains;
    void *unrelated; // ROTATED_BYTES, on a GPU
    int32_t *slots;  // [requests.longest], and room for what they hold, for the check
    void *gathered;
} Fixture;

// Refuses a cell that the device has no room for. It allocates nothing there.
bool fixture_plan(const Cell *cell, Device *device, MemoryPlan *memory, Error *err);
// The fixture needs fixture_close either way.
bool fixture_open(Fixture *fixture, const Cell *cell, Device *device, Error *err);
void fixture_close(Fixture *fixture);

LayerWeights fixture_weights(const Fixture *fixture, int layer);
// A layer's cache by slot, in elements of the device's type whatever its format.
View fixture_entries(const Fixture *fixture, int layer);
void fixture_evict(const Fixture *fixture); // queues work that pushes its data out of L2
