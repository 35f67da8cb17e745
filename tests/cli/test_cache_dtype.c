#include "base/text.h"
#include "tests/support/csv.h"
#include "tests/support/program.h"

#include <math.h>

static const char *experiment(void) {
    char *root = keep_until_exit(realpath(".", NULL));
    return scratch_write(
        "e.ini", keep_until_exit(string_format("[experiment]\nmodel = %s/experiments/model\ntraces "
                                               "= %s/traces/data/code.jsonl\noutput = %s\n"
                                               "max_traces = 2\ndtype = fp32\ntime_kernels = off\n",
                                               root, root, scratch_path("store"))));
}

static double of_first_trace(const json_t *traces, const char *conditions, const char *column) {
    return json_real_or(find_row(traces, keep_until_exit(string_format("trace=0,%s", conditions))),
                        column, 0);
}

Test(cache_dtype, a_scan_rounds_as_a_replay_does) {
    assert_status(run_specsim("run", experiment(), "--set", "mode=replay,scan", "--set",
                              "cache_dtype=auto,fp8,fp8_ds_mla"),
                  0);
    const json_t *traces =
        parse_csv(run_specsim("export", scratch_path("store"), "--table", "traces", "-o", "-").out);
    double exact = of_first_trace(traces, "mode=scan,cache_dtype=auto", "logprob");
    const char *const types[] = {"fp8", "fp8_ds_mla"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        char *scan = keep_until_exit(string_format("mode=scan,cache_dtype=%s", types[i]));
        char *replay = keep_until_exit(string_format("mode=replay,cache_dtype=%s", types[i]));
        double rounded = of_first_trace(traces, scan, "logprob");
        cr_assert_lt(fabs(rounded - of_first_trace(traces, replay, "logprob")),
                     fabs(rounded - exact) / 4, "%s", types[i]);
        cr_assert_eq(of_first_trace(traces, scan, "num_drafts"),
                     of_first_trace(traces, replay, "num_drafts"));
    }
}

Test(cache_dtype, saved_states_belong_to_their_format) {
    char *states = keep_until_exit(string_format("states=%s", scratch_path("states")));
    assert_status(run_specsim("run", experiment(), "--set", "mode=scan", "--set", states), 0);
    assert_status(run_specsim("run", experiment(), "--set", states), 0);
    assert_status(run_specsim("run", experiment(), "--set", states, "--set", "cache_dtype=fp8"), 2);
}

static int64_t bytes_per_token(const char *model, const char *setting) {
    json_t *found = json_loads(
        run_specsim("inspect", model, "--memory", "80", "--json", "--set", setting).out, 0, NULL);
    int64_t bytes = json_int_or(json_object_get(found, "cache_bytes_per_token"), "absorbed", 0);
    json_decref(found);
    return bytes;
}

Test(cache_dtype, inspect_counts_each_formats_bytes) {
    const char *v3 = "experiments/shapes/deepseek-v3.json", *llama = "tests/data/families/llama-3";
    cr_assert_eq(bytes_per_token(v3, "cache_dtype=fp8"), 61 * 576);
    cr_assert_eq(bytes_per_token(v3, "cache_dtype=fp8_ds_mla"), 61 * 656);
    cr_assert_eq(bytes_per_token(llama, "cache_dtype=fp8"), 2 * 2 * 2 * 16);
    assert_contains(run_specsim("inspect", llama, "--set", "cache_dtype=fp8_ds_mla").err,
                    "needs an MLA model");
}
