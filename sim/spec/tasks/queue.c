#include "sim/spec/tasks/queue.h"

#include "kernels/kernels.h"
#include "sim/spec/tasks/tasks.h"

#include <string.h>

_Static_assert(sizeof(RoundArgs) <= MAX_FOR_EACH_BYTES, "the arguments go by value");

static void run_round_task(const void *args, int index) {
    round_task_run(args, index);
}

static void run_drafter_task(const void *args, int index) {
    drafter_task_run(args, index);
}

void queue_round_task(Device *device, const RoundArgs *args) {
    ForEachArgs call = {"round", run_round_task, launch_round_task, args->count, {0}};
    memcpy(call.arguments, args, sizeof *args);
    op_for_each(device, &call);
}

void queue_drafter_task(Device *device, const DrafterTaskArgs *args) {
    ForEachArgs call = {"drafter", run_drafter_task, launch_drafter_task, args->count, {0}};
    memcpy(call.arguments, args, sizeof *args);
    op_for_each(device, &call);
}
