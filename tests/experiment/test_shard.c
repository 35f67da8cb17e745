#include "base/text.h"
#include "sim/experiment/shard.h"
#include "tests/support/scratch.h"

// "index/count on local_index", or the refusal, given only these variables.
static const char *shard_with(const char *variables, const char *flag) {
    clearenv();
    char *rest = NULL, *copy = keep_until_exit(string_copy(variables));
    for (char *one = strtok_r(copy, " ", &rest); one; one = strtok_r(NULL, " ", &rest)) putenv(one);
    Shard shard;
    Error err = {0};
    bool ok = shard_find(&shard, flag, &err);
    clearenv();
    return keep_until_exit(
        ok ? string_format("%d/%d on %d", shard.index, shard.count, shard.local_index)
           : string_copy(err.message));
}

#define SRUN "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 "
#define ARRAY(id, min, max, step, count)                                                           \
    "SLURM_ARRAY_TASK_ID=" #id " SLURM_ARRAY_TASK_MIN=" #min " SLURM_ARRAY_TASK_MAX=" #max         \
    " SLURM_ARRAY_TASK_STEP=" #step " SLURM_ARRAY_TASK_COUNT=" #count " "

Test(shard, is_found_from_the_flag_or_the_launcher, .timeout = 10) {
    static const char *const cases[][3] = {
        {"", NULL, "0/1 on 0"},
        {"", "2/4", "2/4 on 2"},
        {"", "4/4", "0/4 on 0"},
        {SRUN, NULL, "5/8 on 1"},
        {SRUN, "0/1", "0/1 on 1"},
        {"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0", NULL, "0/1 on 0"}, // a batch script
        {SRUN "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=2", NULL,
         "3/4 on 2"},
        {"PMI_RANK=1 PMI_SIZE=2", NULL, "1/2 on 1"},
        {ARRAY(3, 1, 4, 1, 4), NULL, "2/4 on 0"},
        {ARRAY(20, 0, 30, 10, 4), NULL, "2/4 on 0"},
        {ARRAY(1, 0, 1, 1, 2) SRUN, NULL, "13/16 on 1"},
        {ARRAY(1, 1, 7, 1, 3), NULL, "has gaps"},
        {ARRAY(1, 1, 7, 1, 3), "1/8", "1/8 on 1"},
        {"", "5/4", "--shard: 5 is outside 0 to 4"},
        {"", "1/0", "--shard: 0 is outside"},
        {"", "3", "expected I/N"},
        {"PMI_RANK=x PMI_SIZE=2", NULL, "PMI_RANK: 'x' is not a whole number"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_contains(shard_with(cases[i][0], cases[i][1]), cases[i][2]);
    }
}
