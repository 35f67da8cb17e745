// The bookkeeping of a round, as arguments of one operation.
#pragma once

#include "kernels/tensor.h"

// A back end calls round_task_run(args, index) from kernels/round/tasks.h for each index below
// `count`, in any order or at once.
typedef struct {
    int count;
} RoundArgs;
