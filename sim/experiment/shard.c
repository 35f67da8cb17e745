#include "sim/experiment/shard.h"

#include "base/words.h"

#include <string.h>

enum { MAX_SHARDS = 1 << 20 };

typedef struct {
    const char *rank, *size, *local_rank, *local_size;
} RankVariables;

// mpirun comes first: inside a Slurm job its ranks inherit the variables of their daemon's step.
// SLURM_NTASKS would not do, as a batch script has it without being one of those tasks.
static const RankVariables launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", NULL},
};

// Leaves `value` alone if the variable is not set.
static bool read_variable(const char *name, int min, int max, int *value, Error *err) {
    const char *word = name ? getenv(name) : NULL;
    int64_t number = *value;
    if (word && !parse_int(word, min, max, &number, err)) return error_prefix(err, "%s", name);
    *value = (int)number;
    return true;
}

static bool read_launcher(Shard *shard, Error *err) {
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        const RankVariables *from = &launchers[i];
        if (!getenv(from->rank) || !getenv(from->size)) continue;
        if (!read_variable(from->size, 1, MAX_SHARDS, &shard->count, err) ||
            !read_variable(from->rank, 0, shard->count - 1, &shard->index, err)) {
            return false;
        }
        shard->local_index = shard->index;
        return read_variable("SLURM_LOCALID", 0, MAX_SHARDS, &shard->local_index, err) &&
               read_variable(from->local_rank, 0, MAX_SHARDS, &shard->local_index, err) &&
               read_variable(from->local_size, 1, MAX_SHARDS, &shard->local_count, err);
    }
    return true;
}

// Each task of an array may launch ranks of its own.
static bool read_job_array(Shard *shard, Error *err) {
    if (!getenv("SLURM_ARRAY_TASK_ID") || !getenv("SLURM_ARRAY_TASK_COUNT")) return true;
    int id = 0, first = 0, step = 1, count = 1;
    if (!read_variable("SLURM_ARRAY_TASK_MIN", 0, INT32_MAX, &first, err) ||
        !read_variable("SLURM_ARRAY_TASK_ID", first, INT32_MAX, &id, err) ||
        !read_variable("SLURM_ARRAY_TASK_STEP", 1, INT32_MAX, &step, err) ||
        !read_variable("SLURM_ARRAY_TASK_COUNT", 1, MAX_SHARDS / shard->count, &count, err)) {
        return false;
    }
    int last = -1, task = (id - first) / step;
    if (!read_variable("SLURM_ARRAY_TASK_MAX", id, INT32_MAX, &last, err)) return false;
    if (task >= count || (last >= 0 && (last - first) / step != count - 1)) {
        return error_input(err, "this job array has gaps in its indices; give --shard I/N");
    }
    shard->index += task * shard->count;
    shard->count *= count;
    return true;
}

static bool read_text(Shard *shard, const char *text, Error *err) {
    const char *slash = strchr(text, '/');
    if (!slash) return error_input(err, "expected I/N, as in 0/4, not '%.80s'", text);
    char *first = string_format("%.*s", (int)(slash - text), text);
    int64_t index = 0, count = 1;
    bool ok =
        parse_int(slash + 1, 1, MAX_SHARDS, &count, err) && parse_int(first, 0, count, &index, err);
    free(first);
    if (!ok) return false;
    if (shard->count == 1) shard->local_index = (int)(index % count);
    shard->index = (int)(index % count);
    shard->count = (int)count;
    return true;
}

bool shard_find(Shard *shard, const char *text, Error *err) {
    *shard = (Shard){.count = 1};
    if (!read_launcher(shard, err)) return false;
    if (!text) return read_job_array(shard, err);
    return read_text(shard, text, err) || error_prefix(err, "--shard");
}
