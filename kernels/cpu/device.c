// The CPU back end's queue: commands run at once, or are copied into the graph being recorded.
#include "base/clock.h"
#include "base/memory.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/host.h"
#include "kernels/cpu/memory.h"

#include <omp.h>
#include <string.h>

typedef void Run(CpuDevice *device, const void *args);

typedef struct {
    Run *run;
    const char *operation;
    void *args;
} RecordedCall;

struct Graph {
    RecordedCall *commands;
    size_t count, capacity;
};

static void submit(Device *device, const char *kernel, Run *run, const void *args, size_t size) {
    CpuDevice *cpu = (CpuDevice *)device;
    Graph *graph = cpu->recording;
    if (graph) {
        graph->commands =
            grow(graph->commands, &graph->capacity, graph->count + 1, sizeof(RecordedCall));
        graph->commands[graph->count++] =
            (RecordedCall){run, device->operation, duplicate(args, size)};
    } else if (kernel && device->sink && device->phase) {
        double start = clock_seconds();
        run(cpu, args);
        double microseconds = (clock_seconds() - start) * MICROSECONDS_PER_SECOND;
        device->sink(device->sink_context,
                     &(KernelTime){device->phase, device->operation, kernel, microseconds});
    } else {
        run(cpu, args);
    }
}

#define DEFINE_OP(name, Args)                                                                      \
    static void run_##name(CpuDevice *device, const void *args) {                                  \
        cpu_##name(device, args);                                                                  \
    }                                                                                              \
    static void submit_##name(Device *device, const Args *args) {                                  \
        submit(device, #name, run_##name, args, sizeof *args);                                     \
    }
DEVICE_OPS(DEFINE_OP)

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} Copy;

static void run_copy(CpuDevice *device, const void *args) {
    (void)device;
    const Copy *copy = args;
    memcpy(copy->to, copy->from, copy->bytes);
}

static void submit_copy(Device *device, void *to, const void *from, size_t bytes) {
    submit(device, NULL, run_copy, &(Copy){to, from, bytes}, sizeof(Copy));
}

// What a GPU refuses during a capture is refused here too, so that tests without one show it.
static void refuse_in_graph(Device *device, const char *what) {
    if (((CpuDevice *)device)->recording) device_fail(device, "a graph cannot record %s", what);
}

static void wait_for_queue(Device *device) {
    refuse_in_graph(device, "a wait");
}

static void begin_graph(Device *device) {
    CpuDevice *cpu = (CpuDevice *)device;
    refuse_in_graph(device, "another graph");
    if (!cpu->recording) cpu->recording = NEW(Graph, 1);
}

static void free_graph(Device *device, Graph *graph) {
    (void)device;
    for (size_t i = 0; i < graph->count; i++) free(graph->commands[i].args);
    free(graph->commands);
    free(graph);
}

static Graph *end_graph(Device *device) {
    CpuDevice *cpu = (CpuDevice *)device;
    Graph *graph = cpu->recording;
    cpu->recording = NULL;
    if (device->failure.kind == ERROR_NONE) return graph;
    graph_free(device, graph);
    return NULL;
}

static void launch_graph(Device *device, Graph *graph) {
    refuse_in_graph(device, "another graph");
    for (size_t i = 0; i < graph->count && device->failure.kind == ERROR_NONE; i++) {
        device->operation = graph->commands[i].operation;
        graph->commands[i].run((CpuDevice *)device, graph->commands[i].args);
    }
}

static void set_mark(Device *device, int mark) {
    refuse_in_graph(device, "a mark");
    ((CpuDevice *)device)->mark_seconds[mark] = clock_seconds();
}

static double microseconds_between(Device *device, int first_mark, int second_mark) {
    const double *seconds = ((CpuDevice *)device)->mark_seconds;
    return (seconds[second_mark] - seconds[first_mark]) * MICROSECONDS_PER_SECOND;
}

static const char *begin_profile(Device *device) {
    (void)device;
    return "host";
}

static void nothing_is_pending(Device *device) {
    (void)device;
}

static Device *open_loading_queue(const Device *device) {
    Device *queue = &NEW(CpuDevice, 1)->base;
    queue->backend = device->backend;
    queue->info = device->info;
    return queue;
}

static void close_device(Device *device) {
    CpuDevice *cpu = (CpuDevice *)device;
    graph_free(device, cpu->recording);
    cpu_release_all_scratch(cpu);
    free(cpu);
}

#define LIST_OP(name, Args) .op_##name = submit_##name,

static const Backend backend = {.open_loading_queue = open_loading_queue,
                                .close = close_device,
                                .free_bytes = cpu_free_bytes,
                                .allocate = cpu_allocate,
                                .release = cpu_release,
                                .scratch_bytes = cpu_scratch_bytes,
                                .reserve_scratch = cpu_reserve_scratch,
                                .release_scratch = cpu_release_scratch,
                                .upload = submit_copy,
                                .download = submit_copy,
                                .wait = wait_for_queue,
                                .graph_begin = begin_graph,
                                .graph_end = end_graph,
                                .graph_launch = launch_graph,
                                .graph_free = free_graph,
                                .mark = set_mark,
                                .microseconds_between = microseconds_between,
                                .profile_begin = begin_profile,
                                .profile_flush = nothing_is_pending,
                                .profile_end = nothing_is_pending,
                                .measure_ceilings = cpu_measure_ceilings,
                                DEVICE_OPS(LIST_OP)};

bool cpu_device_open(Device **device, Error *err) {
    Device *opened = &NEW(CpuDevice, 1)->base;
    opened->backend = &backend;
    int threads = host_affordable_threads(omp_get_max_threads());
    opened->info = (DeviceInfo){.kind = DEVICE_CPU, .dtype = DTYPE_FP32, .processors = threads};
    host_describe(&opened->info);
    bool ok = blas_open(&opened->info, err);
    if (ok) cpu_release_scratch(opened);
    if (!ok || !device_check(opened, err)) {
        close_device(opened);
        return false;
    }
    *device = opened;
    return true;
}
