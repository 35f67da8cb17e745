// Puts matrices on a device. With no pool it only checks and measures them, so one walk over a
// model's matrices serves for checking a checkpoint, planning memory and loading.
#pragma once

#include "sim/model/checkpoint/matrix.h"
#include "sim/model/families/config.h"

// The first failure is kept, and later calls do nothing.
typedef struct {
    const ModelConfig *config;
    Checkpoint *checkpoint; // NULL: synthetic weights
    const DeviceInfo *device;
    Pool *pool;
    Error failure;
    size_t bytes;
    int64_t parameters, idle_parameters; // idle: of the experts that a token does not choose
    bool met_fp8;
} Loader;

// Whether there is memory to fill: there is a pool, and nothing has failed.
bool loader_fills(const Loader *loader);
// Zeroed. Its data is NULL unless the loader fills.
Weight loader_allocate(Loader *loader, DType type, int rows, int columns);
Weight loader_place(Loader *loader, const Matrix *matrix);
// Waits for the device, and reports the first failure.
bool loader_finish(Loader *loader, Error *err);
