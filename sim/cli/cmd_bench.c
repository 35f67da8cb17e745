#include "sim/bench/settings.h"
#include "sim/bench/study.h"
#include "sim/cli/experiment.h"

static Status run(const Arguments *arguments, Error *err) {
    BenchState state = {0};
    Study study = bench_study(&state);
    return run_experiment(arguments, &study, &state.resources, err);
}

static void list_settings(Text *out) {
    help_settings(&bench_settings, out);
}

const Command bench_command = {
    .name = "bench",
    .summary = "check and time attention alone over the sweep of an ini file",
    .operands = "FILE.ini",
    .min_operands = 1,
    .max_operands = 1,
    WITH_FLAGS(experiment_flags),
    .details = "Needs no model and no traces: the data is random. Each cell is checked against\n"
               "float64, and a cell that fails is not stored. The ini and the store are as for\n"
               "`run`, and cells that the store has already are not repeated.\n"
               "\n"
               "  [experiment]\n"
               "  heads = 16\n"
               "  [sweep]\n"
               "  q_len = 1, 4\n"
               "  context = 1024, 8192\n",
    .more_help = list_settings,
    .run = run};
