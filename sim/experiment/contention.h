// Watches for other work on the machine, which would spoil a run's times.
#pragma once

#include "base/json.h"

typedef struct {
    bool on_gpu;
    double start_s, start_waited_s, looked_s;
    int other_gpu_processes; // the most that were seen
} Contention;

Contention contention_begin(bool on_gpu);
// Between steps, as often as one likes: it looks at the GPU every few seconds.
void contention_look(Contention *watch);
// Adds `cpu_wait_share` and `other_gpu_processes`, where the system tells, and begins again.
void contention_put_facts(Contention *watch, json_t *facts);
