// A build without CUDA opens no GPU, so nothing calls these.
#include "sim/spec/tasks/queue.h"

#include <stdlib.h>

void launch_round_task(Device *device, const void *args, int count) {
    (void)device, (void)args, (void)count;
    abort();
}

void launch_drafter_task(Device *device, const void *args, int count) {
    (void)device, (void)args, (void)count;
    abort();
}
