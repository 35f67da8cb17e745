// The CPU device and its operations, as cpu_NAME. They run at once, unless a graph records them.
#pragma once

#include "kernels/backend.h"

typedef struct {
    char *data;
    size_t bytes;
} HostScratch;

typedef struct {
    Device base;
    Graph *recording;
    double mark_seconds[DEVICE_MARKS];
    HostScratch shared;     // holds one operation's intermediate results
    HostScratch per_thread; // `bytes` for each thread, one after another
    double serial_until;    // by clock_seconds; see run_tasks
} CpuDevice;

#define DECLARE_OP(name, Args) void cpu_##name(CpuDevice *device, const Args *args);
DEVICE_OPS(DECLARE_OP)
#undef DECLARE_OP

size_t attention_thread_bytes(const MlaShape *shape);
size_t gqa_thread_bytes(const GqaShape *shape);
size_t sparse_thread_bytes(const DeviceLimits *limits);
size_t feed_forward_shared_bytes(const DeviceLimits *limits);
Ceilings cpu_measure_ceilings(Device *device);

// Fails the device if an operation exceeds the limits that the scratch memory was reserved for.
bool scratch_holds(CpuDevice *device, const HostScratch *scratch, size_t bytes);

// Hands out aligned pieces of scratch memory. With no memory behind it, it only adds up sizes.
typedef struct {
    char *data;
    size_t used;
} HostCarver;

enum { CACHE_LINE = 64 };

static inline void *carve(HostCarver *carver, size_t bytes) {
    void *piece = carver->data ? carver->data + carver->used : NULL;
    carver->used += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return piece;
}

#define CARVE(carver, type, count) ((type *)carve(carver, (size_t)(count) * sizeof(type)))

static inline float *carve_floats(HostCarver *carver, size_t rows, size_t width) {
    return carve(carver, rows * width * sizeof(float));
}

// `workspace` is the running thread's own scratch memory.
typedef void Task(const void *context, int index, void *workspace);

// Runs tasks 0..count-1, on all threads if `work` (a rough count of multiply-adds) repays waking
// them. Operations split their work by shape alone, so the thread count changes no result.
void run_tasks(CpuDevice *device, Task *task, const void *context, int count, double work);

// What one pass over a value costs, in the multiply-adds of a matrix product.
enum { WORK_PER_VALUE = 16 };

static inline void for_each_row(CpuDevice *device, Task *task, const void *args, int rows,
                                int width) {
    run_tasks(device, task, args, rows, (double)rows * width * WORK_PER_VALUE);
}

static inline float *row_of(View view, int64_t row) {
    return (float *)view.data + row * view.stride;
}

static inline float *head_of(HeadView view, int64_t row, int head) {
    return (float *)view.data + row * view.row_stride + head * view.head_stride;
}
