// What a back end provides. kernels/device.c adds the counters, the pools and the failure check.
#pragma once

#include "kernels/kernels.h"

BEGIN_C_LINKAGE

typedef enum { MEMORY_DEVICE, MEMORY_STAGING } MemoryKind;

typedef struct {
    Device *(*open_loading_queue)(const Device *device);
    void (*close)(Device *device);
    size_t (*free_bytes)(Device *device);
    void *(*allocate)(Device *device, MemoryKind kind, size_t bytes);
    void (*release)(Device *device, MemoryKind kind, void *memory, size_t bytes);
    size_t (*scratch_bytes)(const Device *device, const DeviceLimits *limits);
    void (*reserve_scratch)(Device *device, const DeviceLimits *limits);
    void (*release_scratch)(Device *device);
    void (*upload)(Device *device, void *to, const void *from, size_t bytes);
    void (*download)(Device *device, void *to, const void *from, size_t bytes);
    void (*wait)(Device *device);
    void (*graph_begin)(Device *device);
    Graph *(*graph_end)(Device *device); // called even after a failure, to end the capture
    void (*graph_launch)(Device *device, Graph *graph);
    void (*graph_free)(Device *device, Graph *graph);
    void (*mark)(Device *device, int mark);
    double (*microseconds_between)(Device *device, int first_mark, int second_mark);
    const char *(*profile_begin)(Device *device);
    void (*profile_flush)(Device *device);
    void (*profile_end)(Device *device);
    Ceilings (*measure_ceilings)(Device *device);
#define DECLARE_OP(name, Args) void (*op_##name)(Device * device, const Args *args);
    DEVICE_OPS(DECLARE_OP)
#undef DECLARE_OP
} Backend;

// A back end's own device struct starts with this one.
struct Device {
    const Backend *backend;
    DeviceInfo info;
    Error failure; // the first since the last check
    DeviceCounters counters;
    Ceilings ceilings;
    KernelTimeSink *sink; // set while profiling
    void *sink_context;
    const char *phase, *operation; // of the work being queued
};

// Keeps the first failure.
void device_fail(Device *device, const char *format, ...) PRINTF_LIKE(2);

bool cpu_device_open(Device **device, Error *err);
// kernels/no_cuda.c stands in for these two in a build without CUDA.
int cuda_gpu_count(Error *why_not);
bool cuda_device_open(Device **device, int index, DType dtype, Error *err);

END_C_LINKAGE
