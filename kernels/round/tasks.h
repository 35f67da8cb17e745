#pragma once

#include "kernels/round/round.h"

HOST_AND_DEVICE void round_task_run(const RoundArgs *args, int index) {
    (void)args, (void)index;
}
