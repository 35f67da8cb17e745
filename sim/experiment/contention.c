#include "sim/experiment/contention.h"

#include "base/clock.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LOOK_INTERVAL_S 2.0
#define SHORTEST_JUDGED_S 0.2 // in less, one turn of the scheduler would look like a busy machine
enum { UNKNOWN = -1, NVML_INSUFFICIENT_SIZE = 7, BUS_ID_BYTES = 32 };

// How long this thread has been ready to run without a processor; NAN where Linux does not say.
static double waited_seconds(void) {
    char line[128] = "", *second = line, *end = line;
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    if (!file) return NAN;
    if (fgets(line, sizeof line, file)) strtod(line, &second);
    fclose(file);
    double nanoseconds = strtod(second, &end);
    return end > second ? 1e-9 * nanoseconds : NAN;
}

// Both libraries come with the driver, so they are looked up and not linked.
static struct {
    bool sought, found;
    int (*current_device)(int *device);
    int (*bus_id)(char *id, int size, int device);
    int (*start)(void);
    int (*find_card)(const char *bus_id, void **card);
    int (*list_processes)(void *card, unsigned *count, void *processes);
} driver;

#define FIND(library, name, member) (*(void **)&driver.member = dlsym(library, name))

static bool find_driver(void) {
    if (driver.sought) return driver.found;
    driver.sought = true;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    driver.found = cuda && nvml && FIND(cuda, "cuCtxGetDevice", current_device) &&
                   FIND(cuda, "cuDeviceGetPCIBusId", bus_id) && FIND(nvml, "nvmlInit_v2", start) &&
                   FIND(nvml, "nvmlDeviceGetHandleByPciBusId_v2", find_card) &&
                   FIND(nvml, "nvmlDeviceGetComputeRunningProcesses_v3", list_processes) &&
                   driver.start() == 0;
    return driver.found;
}

// They are only counted, because in a container NVML gives the host's process ids.
static int count_other_gpu_processes(void) {
    int device = 0;
    char bus_id[BUS_ID_BYTES];
    void *card = NULL;
    if (!find_driver() || driver.current_device(&device) != 0 ||
        driver.bus_id(bus_id, sizeof bus_id, device) != 0 || driver.find_card(bus_id, &card) != 0)
        return UNKNOWN;
    unsigned count = 0; // with this process, unless NVML is blind here
    return driver.list_processes(card, &count, NULL) == NVML_INSUFFICIENT_SIZE ? (int)count - 1
                                                                               : UNKNOWN;
}

static void look_now(Contention *watch) {
    if (!watch->on_gpu) return;
    watch->other_gpu_processes = max_int(watch->other_gpu_processes, count_other_gpu_processes());
    watch->looked_s = clock_seconds();
}

Contention contention_begin(bool on_gpu) {
    Contention watch = {.on_gpu = on_gpu, .other_gpu_processes = UNKNOWN};
    look_now(&watch);
    watch.start_s = clock_seconds();
    watch.start_waited_s = waited_seconds();
    return watch;
}

void contention_look(Contention *watch) {
    if (clock_seconds() - watch->looked_s > LOOK_INTERVAL_S) look_now(watch);
}

void contention_put_facts(Contention *watch, json_t *facts) {
    double elapsed_s = clock_seconds() - watch->start_s;
    double share = (waited_seconds() - watch->start_waited_s) / elapsed_s;
    if (isfinite(share) && elapsed_s >= SHORTEST_JUDGED_S)
        json_put_real(facts, "cpu_wait_share", share);
    Contention next = contention_begin(watch->on_gpu);
    int others = max_int(watch->other_gpu_processes, next.other_gpu_processes);
    if (others != UNKNOWN) json_put_int(facts, "other_gpu_processes", others);
    *watch = next;
}
