#include "base/memory.h"
#include "kernels/backend.h"

#include <stdarg.h>
#include <stdio.h>

static bool healthy(const Device *device) {
    return device->failure.kind == ERROR_NONE;
}

void device_fail(Device *device, const char *format, ...) {
    if (!healthy(device)) return;
    device->failure.kind = ERROR_RUN;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->failure.message, sizeof device->failure.message, format, arguments);
    va_end(arguments);
}

bool device_check(Device *device, Error *err) {
    if (healthy(device)) return true;
    *err = device->failure;
    device->failure.kind = ERROR_NONE;
    return false;
}

bool device_open_loading_queue(Device **queue, const Device *device, Error *err) {
    *queue = device->backend->open_loading_queue(device);
    if (device_check(*queue, err)) return true;
    device_close(*queue);
    *queue = NULL;
    return false;
}

void device_close(Device *device) {
    if (device) device->backend->close(device);
}

const DeviceInfo *device_info(const Device *device) {
    return &device->info;
}

size_t device_free_bytes(Device *device) {
    return device->backend->free_bytes(device);
}

DeviceCounters device_counters(const Device *device) {
    return device->counters;
}

Ceilings device_ceilings(Device *device) {
    if (healthy(device) && device->ceilings.bytes_per_second == 0) {
        device->ceilings = device->backend->measure_ceilings(device);
    }
    return device->ceilings;
}

struct PoolBlock {
    struct PoolBlock *next;
    MemoryKind kind;
    void *memory;
    size_t bytes;
};

static void *pool_add(Pool *pool, MemoryKind kind, size_t bytes) {
    Device *device = pool->device;
    if (!device && kind == MEMORY_DEVICE) pool->bytes += bytes;
    if (!device || !healthy(device)) return NULL;
    if (bytes == 0) bytes = 1;
    device->counters.allocations++;
    struct PoolBlock block = {pool->blocks, kind, device->backend->allocate(device, kind, bytes),
                              bytes};
    if (!block.memory) return NULL;
    pool->blocks = duplicate(&block, sizeof block);
    if (kind == MEMORY_DEVICE) pool->bytes += bytes;
    return block.memory;
}

void *pool_allocate(Pool *pool, size_t bytes) {
    return pool_add(pool, MEMORY_DEVICE, bytes);
}

void *pool_allocate_staging(Pool *pool, size_t bytes) {
    return pool_add(pool, MEMORY_STAGING, bytes);
}

void pool_release(Pool *pool) {
    while (pool->blocks) {
        struct PoolBlock *block = pool->blocks;
        pool->device->backend->release(pool->device, block->kind, block->memory, block->bytes);
        pool->blocks = block->next;
        free(block);
    }
    pool->bytes = 0;
}

size_t device_scratch_bytes(const Device *device, const DeviceLimits *limits) {
    return device->backend->scratch_bytes(device, limits);
}

void device_reserve_scratch(Device *device, const DeviceLimits *limits) {
    device->counters.allocations++;
    if (healthy(device)) device->backend->reserve_scratch(device, limits);
}

void device_release_scratch(Device *device) {
    device->backend->release_scratch(device);
}

void device_upload(Device *device, void *to, const void *from, size_t bytes) {
    if (healthy(device) && bytes) device->backend->upload(device, to, from, bytes);
}

void device_download(Device *device, void *to, const void *from, size_t bytes) {
    if (healthy(device) && bytes) device->backend->download(device, to, from, bytes);
}

void device_wait(Device *device) {
    device->counters.waits++;
    device->backend->wait(device);
}

void graph_begin(Device *device) {
    device->counters.allocations++;
    device->backend->graph_begin(device);
}

Graph *graph_end(Device *device) {
    return device->backend->graph_end(device);
}

void graph_launch(Device *device, Graph *graph) {
    device->counters.graph_launches++;
    if (healthy(device) && graph) device->backend->graph_launch(device, graph);
}

void graph_free(Device *device, Graph *graph) {
    if (graph) device->backend->graph_free(device, graph);
}

void device_mark(Device *device, int mark) {
    if (healthy(device)) device->backend->mark(device, mark);
}

double device_microseconds_between(Device *device, int first_mark, int second_mark) {
    return device->backend->microseconds_between(device, first_mark, second_mark);
}

const char *profile_begin(Device *device, KernelTimeSink *sink, void *context) {
    device->sink = sink;
    device->sink_context = context;
    device->phase = NULL;
    return device->backend->profile_begin(device);
}

void profile_phase(Device *device, const char *literal) {
    device->phase = literal;
}

void profile_flush(Device *device) {
    if (device->sink) device->backend->profile_flush(device);
}

void profile_end(Device *device) {
    if (!device->sink) return;
    device->backend->profile_flush(device);
    device->backend->profile_end(device);
    device->sink = NULL;
}

static const char *own_label(const void *args) {
    return *(const char *const *)args; // `label` is the first member
}

#define HAS_LABEL(args)                                                                            \
    _Generic(args, const MatmulArgs * : true, const HeadMatmulArgs * : true, const ForEachArgs * : true, default : false)

#define DEFINE_OP(name, Args)                                                                      \
    void op_##name(Device *device, const Args *args) {                                             \
        if (!healthy(device)) return;                                                              \
        device->counters.operations++;                                                             \
        device->operation = HAS_LABEL(args) && own_label(args) ? own_label(args) : #name;          \
        device->backend->op_##name(device, args);                                                  \
    }
DEVICE_OPS(DEFINE_OP)
