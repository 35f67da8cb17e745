// Every round against the runs in tests/data/vllm, which vLLM 0.33.0 recorded on a CPU in fp32.
#include "base/file.h"
#include "base/text.h"
#include "tests/support/csv.h"
#include "tests/support/program.h"

#include <glob.h>

static int count_at(const json_t *trace, const char *key, size_t index) {
    return (int)json_integer_value(json_array_get(json_object_get(trace, key), index));
}

static int length_of(const json_t *trace, const char *key) {
    return (int)json_array_size(json_object_get(trace, key));
}

// -1 where no round drafted from that position.
static int accepted_from(const json_t *rounds, size_t trace, int position) {
    for (size_t i = 0; i < json_array_size(rounds); i++) {
        const json_t *round = json_array_get(rounds, i);
        if (json_real_or(round, "trace", -1) == (double)trace &&
            json_real_or(round, "position", -1) == position &&
            json_real_or(round, "drafted", 0) > 0) {
            return (int)json_real_or(round, "accepted", -1);
        }
    }
    return -1;
}

static const char *setting(const char *name, const char *value) {
    return keep_until_exit(string_format("%s=%s", name, value));
}

// A folder with no model of its own runs on the bundled one.
static const json_t *rounds_of(const char *folder, const char *mode) {
    const char *store = scratch_path(setting(path_name(folder), mode));
    const char *own = keep_until_exit(path_join(folder, "model"));
    Outcome run = run_specsim("run", keep_until_exit(path_join(folder, "experiment.ini")), "--set",
                              setting("model", folder_exists(own) ? own : "experiments/model"),
                              "--set", setting("mode", mode), "--set", setting("output", store),
                              "--set", "dtype=fp32", "--set", "time_kernels=off");
    assert_status(run, 0);
    return parse_csv(run_specsim("export", store, "--table", "rounds", "-o", "-").out);
}

static void assert_same_rounds(const char *folder, const char *mode) {
    const json_t *rounds = rounds_of(folder, mode);
    json_t *traces =
        parse_json_lines(read_whole(keep_until_exit(path_join(folder, "traces.jsonl"))));
    int compared = 0;
    for (size_t t = 0; t < json_array_size(traces); t++) {
        const json_t *trace = json_array_get(traces, t);
        for (int i = 0; i < length_of(trace, "round_starts"); i++) {
            // vLLM also counts drafts accepted past the end of the text.
            int start = count_at(trace, "round_starts", i);
            int left = length_of(trace, "output_token_ids") - 1 - start;
            if (left <= 0) continue;
            int ours = accepted_from(rounds, t, length_of(trace, "prompt_token_ids") + start);
            cr_assert_eq(ours, min_int(count_at(trace, "accepted_per_round", i), left),
                         "%s, %s: trace %zu, round %d", folder, mode, t, i);
            compared++;
        }
    }
    cr_assert_gt(compared, 20, "%s", folder);
    json_decref(traces);
}

static void assert_all_folders(const char *mode) {
    glob_t folders;
    cr_assert_eq(glob("tests/data/vllm/*", GLOB_ONLYDIR, NULL, &folders), 0);
    for (size_t i = 0; i < folders.gl_pathc; i++) assert_same_rounds(folders.gl_pathv[i], mode);
    globfree(&folders);
}

Test(vllm, a_replay_has_its_rounds) {
    assert_all_folders("replay");
}

Test(vllm, a_scan_has_its_rounds) {
    assert_all_folders("scan");
}
