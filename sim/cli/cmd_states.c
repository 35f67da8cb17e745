#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/scan/teacher.h"

static const Flag flags[] = {
    {.name = "model", .value = "DIR", .required = true, .help = "the target"},
    {.name = "traces", .value = "FILE", .required = true, .help = "the text to run it on"},
    {.name = "output",
     .letter = 'o',
     .value = "FOLDER",
     .required = true,
     .help = "where to keep them, as the setting `states` does"},
    SET_FLAG,
    {.name = "json", .help = "print {\"tap\", \"path\"} for each file"},
};

static bool print_files(const States *states, const Job *job, bool json, Error *err) {
    for (const StatePlane *plane = states->planes; plane < states->planes + states->count;
         plane++) {
        char *path = states_path(job, plane->tap, err);
        if (!path) return false;
        if (json) {
            json_t *row = json_pack("{siss}", "tap", plane->tap, "path", path);
            print_json_line(row);
            json_decref(row);
        } else {
            print_line("%s", path);
        }
        free(path);
    }
    return true;
}

static Status save_states(const Arguments *arguments, Error *err) {
    Resources resources = {.notify = print_message};
    Sweep sweep = {0};
    Job job = {0};
    Teacher teacher = {0};
    bool ok = sweep_from_arguments(&sweep, &run_settings, NULL, arguments, err) &&
              sweep_put(&sweep, "mode", "scan", err) &&
              sweep_put(&sweep, "draft_length", "0", err) &&
              sweep_put(&sweep, "states", flag_text(arguments, "output", ""), err) &&
              resources_open_sweep(&resources, &sweep, &job, err) &&
              (job.traces || error_input(err, "states needs traces")) &&
              (job.engine.states || error_input(err, "--output needs a folder; try ./none"));
    job.progress = progress_bar("states");
    ok = ok && job_check(&job, &(MemoryPlan){0}, err) && teacher_open(&teacher, &job, NULL, err) &&
         states_save(&teacher.states, &job, err) && // those that were in the first format
         print_files(&teacher.states, &job, flag_given(arguments, "json"), err);
    teacher_close(&teacher);
    resources_close(&resources);
    sweep_free(&sweep);
    return status_of(ok, err);
}

const Command states_command = {
    .name = "states",
    .summary = "save the target's states at every position, as safetensors",
    WITH_FLAGS(flags),
    .details =
        "Prints the files: the last layer's output, then one for each of --set 'taps=2 30',\n"
        "the inputs of those layers. Files that the folder has are not computed again.\n"
        "Takes any setting of 'specsim run', and ignores those that do not apply.\n",
    .run = save_states};
