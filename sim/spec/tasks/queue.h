// Queues the bookkeeping that runs on the device. One source serves both back ends.
#pragma once

#include "kernels/device.h"
#include "sim/spec/tasks/drafter_tasks.h"
#include "sim/spec/tasks/round_args.h"

BEGIN_C_LINKAGE

void queue_round_task(Device *device, const RoundArgs *args);
void queue_drafter_task(Device *device, const DrafterTaskArgs *args);

// on_gpu.cu has these, or else no_cuda.c.
void launch_round_task(Device *device, const void *args, int count);
void launch_drafter_task(Device *device, const void *args, int count);

END_C_LINKAGE
