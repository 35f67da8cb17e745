#include "sim/cli/experiment.h"
#include "sim/experiment/run_study.h"

static Status run(const Arguments *arguments, Error *err) {
    Resources resources = {0};
    Study study = run_study(&resources);
    return run_experiment(arguments, &study, &resources, err);
}

static void list_settings(Text *out) {
    help_settings(&run_settings, out);
}

const Command run_command = {
    .name = "run",
    .summary = "run the sweep of an ini file, and store and show the results",
    .operands = "FILE.ini",
    .min_operands = 1,
    .max_operands = 1,
    WITH_FLAGS(experiment_flags),
    .details = "Any setting may stand under [experiment], or as a list under [sweep]; the runs\n"
               "are the product of the lists. Runs that the store has already are not repeated.\n"
               "\n"
               "  [experiment]\n"
               "  model  = path/to/model\n"
               "  traces = traces.jsonl\n"
               "  [sweep]\n"
               "  draft_length = 0..5, 10\n"
               "  padding = unpadded, padded\n",
    .more_help = list_settings,
    .run = run};
