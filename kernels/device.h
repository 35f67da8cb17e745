// A device: its memory, its one queue of work, graphs and clocks.
//
// Failures are sticky. After one, allocations give NULL and queued work is dropped, until
// device_check reports it. So a caller checks once, after a batch of calls.
#pragma once

#include "base/error.h"
#include "kernels/tensor.h"

BEGIN_C_LINKAGE

typedef struct Device Device;
typedef enum { DEVICE_CPU, DEVICE_CUDA } DeviceKind;

typedef struct {
    DeviceKind kind;
    DType dtype; // of activations and caches; the CPU has fp32 only
    char name[128];
    char driver[64], libraries[256];  // versions, for provenance
    int compute_capability;           // 90 for Hopper; 0 on the CPU
    int processors;                   // multiprocessors, or threads on the CPU
    int clock_mhz, memory_clock_mhz;  // the card's limits; 0 where unknown
    size_t memory_bytes, cache_bytes; // all memory; the last-level cache
} DeviceInfo;

// The usable GPUs. With none, `why_not` says why.
int device_gpu_count(Error *why_not);
bool device_open(Device **device, DeviceKind kind, int index, DType dtype, Error *err);
// Another queue on the same memory, with which the calling thread loads weights while `device`
// works. It copies and fills, and runs no other operation.
bool device_open_loading_queue(Device **queue, const Device *device, Error *err);
void device_close(Device *device); // takes NULL
const DeviceInfo *device_info(const Device *device);
size_t device_free_bytes(Device *device);
// Reports the first failure since the last call, and clears it.
bool device_check(Device *device, Error *err);

// Allocations that are released together: `Pool pool = {.device = device}`. A pool with no device
// only adds up the bytes, and gives NULL.
typedef struct {
    Device *device;
    struct PoolBlock *blocks;
    size_t bytes; // of device memory
} Pool;

// Zeroed, and aligned to 256 bytes.
void *pool_allocate(Pool *pool, size_t bytes);
// Zeroed host memory that copies reach without making the host wait.
void *pool_allocate_staging(Pool *pool, size_t bytes);
void pool_release(Pool *pool); // safe on a zeroed pool
#define POOL_NEW(pool, type, count) ((type *)pool_allocate(pool, (size_t)(count) * sizeof(type)))
#define STAGING_NEW(pool, type, count)                                                             \
    ((type *)pool_allocate_staging(pool, (size_t)(count) * sizeof(type)))

// What the operations of one model may be asked for, which sizes their scratch memory.
typedef struct {
    int rows, spans; // of any pass
    int decode_rows; // of a pass that takes the decode path
    int context;     // of one request
    int hidden, vocabulary;
    int mlp_width; // the widest dense or shared MLP
    int experts, top_k, expert_width;
    MlaShape shape; // no heads without MLA layers
    GqaShape gqa;   // likewise
    IndexerShape indexer;
} DeviceLimits;

size_t device_scratch_bytes(const Device *device, const DeviceLimits *limits);
// Grows the scratch memory to serve these limits too. Graphs captured before become invalid.
void device_reserve_scratch(Device *device, const DeviceLimits *limits);
void device_release_scratch(Device *device);

// Queued like operations. Staging memory must be left alone until the next wait. Any other host
// memory may be reused after an upload returns, but then the copy may make the host wait.
void device_upload(Device *device, void *to, const void *from, size_t bytes);
void device_download(Device *device, void *to, const void *from, size_t bytes);
void device_wait(Device *device);

// Between begin and end, operations and copies of staging memory are recorded, not run. The CPU
// records them too, so that an argument wrongly frozen into a graph shows in its tests.
typedef struct Graph Graph;
void graph_begin(Device *device);
Graph *graph_end(Device *device);
void graph_launch(Device *device, Graph *graph);
void graph_free(Device *device, Graph *graph); // takes NULL

// Marks note the device's own clock when the queue reaches them. Not for use inside a graph.
enum { DEVICE_MARKS = 16 };
void device_mark(Device *device, int mark);
double device_microseconds_between(Device *device, int first_mark, int second_mark); // after a wait

// Profiling times each kernel by the device's clock. It distorts steps, and needs graphs off.
typedef struct {
    const char *phase;     // as last given to profile_phase
    const char *operation; // the operation's label or name
    const char *kernel;    // a short name of the function that ran; valid during the call
    double microseconds;
} KernelTime;
typedef void KernelTimeSink(void *context, const KernelTime *time);

// Returns the clock's name: "cupti", "events" or "host".
const char *profile_begin(Device *device, KernelTimeSink *sink, void *context);
void profile_phase(Device *device, const char *literal); // NULL: ignore what follows
void profile_flush(Device *device); // waits, and hands the sink all that has run
void profile_end(Device *device);   // also flushes

// Running totals, with which tests show that a round neither allocates nor waits.
typedef struct {
    uint64_t allocations, waits, operations, graph_launches;
} DeviceCounters;
DeviceCounters device_counters(const Device *device);

// Measured on first use, on random data: streaming reads, and a large product in the device's type.
typedef struct {
    double bytes_per_second, flops_per_second;
} Ceilings;
Ceilings device_ceilings(Device *device);

END_C_LINKAGE
