// One process's share of a sweep, and its GPU.
#pragma once

#include "base/error.h"

typedef struct {
    int index, count; // 0 of 1 without sharding
    int local_index;  // among the processes of this host; it picks the GPU
    int local_count;  // of those that see the same GPUs; 0 where unknown
} Shard;

// From "I/N" or, if `text` is NULL, from what mpirun, srun or a Slurm job array put in the
// environment. N/N is 0/N, so that shards may be counted from 0 or from 1.
bool shard_find(Shard *shard, const char *text, Error *err);
