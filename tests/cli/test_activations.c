#include "tests/support/models.h"
#include "tests/support/program.h"

#include <glob.h>
#include <math.h>

static const char *experiment(const char *model, const char *more) {
    scratch_write("traces.jsonl",
                  "{\"id\": \"a\", \"prompt_token_ids\": [3, 14, 15], \"output_token_ids\": [92, "
                  "65, 35, 89, 79, 32, 38, 46], \"temperature\": 1}\n");
    char *text = string_format("[experiment]\nmodel = %s\ntraces = traces.jsonl\ndevice = cpu\n%s",
                               model, more);
    return scratch_write("run.ini", keep_until_exit(text));
}

static double surprise(const json_t *rows, size_t index) {
    return json_number_value(json_object_get(json_array_get(rows, index), "excess_surprise"));
}

Test(activations, fp8_applies_in_scans_and_replays_and_has_states_of_its_own) {
    const char *model = scratch_model("", (GeneratedModel){.type = DTYPE_FP8});
    const char *ini = experiment(model, "[sweep]\nactivations = auto, fp8\n");
    Outcome replayed = run_specsim("run", ini, "--json");
    Outcome scanned =
        run_specsim("run", ini, "--json", "--set", "mode=scan", "--set",
                    keep_until_exit(string_format("states=%s", scratch_path("states"))));
    assert_status(replayed, 0);
    assert_status(scanned, 0);
    json_t *replays = parse_json_lines(replayed.out), *scans = parse_json_lines(scanned.out);
    double change = fabs(surprise(replays, 1) - surprise(replays, 0));
    cr_assert_gt(change, 1e-3);
    for (size_t i = 0; i < 2; i++)
        cr_assert_lt(fabs(surprise(scans, i) - surprise(replays, i)), change / 4);
    glob_t files;
    cr_assert(glob(scratch_path("states/*.safetensors"), 0, NULL, &files) == 0 &&
              files.gl_pathc == 2);
    globfree(&files);
    json_decref(replays);
    json_decref(scans);
}

Test(activations, fp8_is_refused_where_it_would_do_nothing) {
    const char *model = scratch_model("", (GeneratedModel){.type = DTYPE_BF16});
    Outcome outcome = run_specsim("run", experiment(model, "activations = fp8\n"));
    assert_status(outcome, 2);
    assert_contains(outcome.err, "has no FP8 weights");
}
