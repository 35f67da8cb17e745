#include "base/clock.h"
#include "base/text.h"
#include "kernels/cpu/cpu.h"

#include <omp.h>

#define LEAST_PARALLEL_WORK 5e5
#define STALL_SECONDS 1e-3
#define SERIAL_SECONDS_AFTER_STALL 0.1
enum { CHUNKS_PER_THREAD = 64 };

void run_tasks(CpuDevice *device, Task *task, const void *context, int count, double work) {
    double start = clock_seconds(), own_seconds = 0;
    int threads = device->base.info.processors;
    bool parallel = count > 1 && work >= LEAST_PARALLEL_WORK && start >= device->serial_until;
    int chunk = max_int(1, count / (threads * CHUNKS_PER_THREAD));
#pragma omp parallel num_threads(parallel ? threads : 1)
    {
        omp_set_num_threads(1); // within this region only: OpenBLAS must start no threads
        int thread = omp_get_thread_num();
        char *workspace = device->per_thread.data + thread * device->per_thread.bytes;
        double own_start = clock_seconds();
#pragma omp for schedule(dynamic) nowait
        for (int first = 0; first < count; first += chunk) {
            for (int i = first; i < min_int(first + chunk, count); i++) task(context, i, workspace);
        }
        if (thread == 0) own_seconds = clock_seconds() - own_start;
    }
    // On a busy machine each join waits for a thread that has no core, which makes a round many
    // times slower than one thread alone. So a stall turns the other threads off for a while.
    double end = clock_seconds(), stalled = end - start - own_seconds;
    if (parallel && stalled > STALL_SECONDS + own_seconds) {
        device->serial_until = end + SERIAL_SECONDS_AFTER_STALL;
    }
}

bool scratch_holds(CpuDevice *device, const HostScratch *scratch, size_t bytes) {
    if (bytes <= scratch->bytes) return true;
    device_fail(&device->base, "%s needs %s of scratch memory, but %s was reserved",
                device->base.operation, byte_size(bytes).text, byte_size(scratch->bytes).text);
    return false;
}
