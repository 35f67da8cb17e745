#include "base/file.h"
#include "sim/experiment/run_settings.h"
#include "tests/support/experiments.h"

#include <math.h>
#include <unistd.h>

TestSuite(run, .timeout = 300);

static const char *text_at(const json_t *rows, size_t index, const char *key) {
    return json_text_or(json_array_get(rows, index), key, "(absent)");
}

static int64_t int_at(const json_t *rows, size_t index, const char *key) {
    return json_int_or(json_array_get(rows, index), key, -1);
}

Test(run, rows_have_every_setting_resolved_and_resume_changes_nothing) {
    const char *ini = tiny_experiment("a.ini", "[sweep]\ndraft_length = 0, 2\n"
                                               "padding = unpadded, padded\n");
    Outcome first = run_specsim("run", ini, "--json", "--set", "batch_size=3");
    const json_t *rows = rows_of(first);
    assert_contains(first.err, "2 runs computed, 0 stored earlier");
    cr_assert_eq(json_array_size(rows), 4);
    for (size_t i = 0; i < run_settings.count; i++) {
        const char *name = run_settings.rows[i].name;
        cr_assert_not_null(json_object_get(json_array_get(rows, 3), name), "no %s", name);
    }
    cr_assert_str_eq(text_at(rows, 0, "padding"), "unpadded");
    cr_assert_str_eq(text_at(rows, 1, "padding"), "padded");
    cr_assert_str_eq(text_at(rows, 3, "dtype"), "fp32");
    cr_assert_eq(json_real_or(json_array_get(rows, 3), "temperature", NAN), 0);
    cr_assert_eq(int_at(rows, 3, "batch_size"), 3);
    cr_assert_gt(int_at(rows, 3, "num_accepted_tokens"), 0);

    Outcome again = run_specsim("run", ini, "--json", "--set", "batch_size=3");
    assert_contains(again.err, "0 runs computed, 2 stored earlier");
    cr_assert_str_eq(again.out, first.out);
    assert_contains(
        run_specsim("run", ini, "--set", "batch_size=3", "--set", "draft_length=2,3").err,
        "1 run computed, 1 stored earlier");
}

Test(run, resume_goes_by_contents_and_not_by_paths) {
    const char *ini = tiny_experiment("a.ini", ""), *moved = scratch_path("moved.jsonl");
    assert_status(run_specsim("run", ini), 0);
    cr_assert_eq(rename(scratch_path("tiny.jsonl"), moved), 0);
    assert_contains(run_specsim("run", ini, "--set", "traces=moved.jsonl").err, "0 runs computed");
    scratch_write("moved.jsonl",
                  "{\"id\":\"t\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,3]}");
    assert_contains(run_specsim("run", ini, "--set", assignment("traces", moved)).err,
                    "1 run computed");
}

Test(run, one_scan_serves_every_draft_length_and_equals_replay) {
    const char *ini = bundled_experiment("a.ini", "[sweep]\ndraft_length = 0, 3, 1\n");
    const json_t *scans = rows_of(run_specsim("run", ini, "--json", "--set", "mode=scan"));
    cr_assert_gt(int_at(scans, 1, "num_accepted_tokens"), 0);
    cr_assert_str_eq(counts_of(scans), counts_of(rows_of(run_specsim("run", ini, "--json"))));
    double seconds = json_real_or(json_array_get(scans, 0), "scan_seconds", NAN);
    cr_assert_eq(json_real_or(json_array_get(scans, 1), "scan_seconds", NAN), seconds);
    cr_assert_eq(json_real_or(json_array_get(scans, 2), "scan_seconds", NAN), seconds);
}

Test(run, a_stored_scan_writes_its_states_again_if_they_are_gone) {
    const char *ini = bundled_experiment("a.ini", "mode = scan\n");
    for (int i = 0; i < 2; i++) {
        const char *states = scratch_path(i ? "second" : "first");
        assert_status(run_specsim("run", ini, "--set", assignment("states", states)), 0);
        cr_assert(folder_exists(states));
    }
    cr_assert_eq(stored_run_count(scratch_path("store")), 1);

    const char *states = scratch_path("made by another scan");
    Error err = {0};
    assert_ok(folder_create(states, &err), err);
    assert_status(run_specsim("run", ini, "--set", assignment("states", states)), 0);
    assert_status(
        run_specsim("run", ini, "--set", assignment("states", states), "--set", "mode=replay"), 0);
}

Test(run, one_scan_serves_every_batch_and_page_size) {
    const char *ini = tiny_experiment("a.ini", "mode = scan\n[sweep]\nbatch_size = 1, 8\n"
                                               "page_size = 1, 64\ncache_tokens = 0, 4096\n");
    assert_contains(run_specsim("run", ini).err, "1 run computed");
}

Test(run, senseless_points_are_skipped_with_a_reason) {
    const char *ini = tiny_experiment("a.ini", "[sweep]\nacceptance = typical, exact\n");
    Outcome some = run_specsim("run", ini, "--json");
    cr_assert_eq(json_array_size(rows_of(some)), 1);
    assert_contains(some.err, "skipped acceptance=typical: ");
    Outcome all = run_specsim("run", ini, "--set", "acceptance=typical");
    assert_status(all, 2);
    assert_contains(all.err, "mode = live");
}

Test(run, the_skip_section_leaves_points_out) {
    const char *ini = tiny_experiment(
        "a.ini", "[sweep]\ndraft_length = 1, 2\npage_size = 8, 16\n[skip]\n"
                 "dear = draft_length>1 and page_size=8 and model=families/moonlight\n"
                 "no_whole_name = model=light\n");
    Outcome outcome = run_specsim("run", ini, "--json");
    cr_assert_eq(json_array_size(rows_of(outcome)), 3);
    assert_contains(outcome.err, "skipped draft_length=2 page_size=8: [skip] dear");
}

Test(run, a_dry_run_lists_states_and_memory_and_writes_nothing) {
    const char *ini =
        tiny_experiment("a.ini", "[sweep]\ndraft_length = 0, 1\nacceptance = exact, block\n");
    const json_t *rows = rows_of(run_specsim("run", ini, "--dry-run", "--json"));
    static const char *const states[] = {"pending", "shared", "pending", "skipped"};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        cr_assert_str_eq(text_at(rows, i, "state"), states[i]);
    cr_assert_gt(int_at(rows, 2, "weight_bytes"), 0);
    cr_assert_not(folder_exists(scratch_path("store")));
    assert_status(run_specsim("run", ini), 0);
    assert_contains(run_specsim("run", ini, "--dry-run").out, "stored");
}

Test(run, bad_input_is_refused_before_any_work) {
    const char *ini = tiny_experiment("a.ini", "[sweep]\ndraft_length = 1, 2\n");
    scratch_write("wide.jsonl",
                  "\n{\"id\":\"t\",\"prompt_token_ids\":[1],\"output_token_ids\":[48]}");
    static const char *const cases[][2] = {
        {"traces=wide.jsonl", "wide.jsonl:2"},
        {"traces=absent.jsonl", "absent.jsonl: No such file"},
        {"drafter=ngram,mtp", "no MTP layer"},
        {"model=none", "model = FOLDER is missing"},
        {"drafter=ngram,draft_model", "needs the setting draft_model"},
        {"categories=odd,third", "third"},
        {"dtype=bf16", "needs a GPU"},
        {"drafft_length=1", "--set: unknown setting 'drafft_length'"},
        {"seed", "expected name=value"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = run_specsim("run", ini, "--set", cases[i][0]);
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][1]);
        cr_assert_str_empty(outcome.out);
        cr_assert_not(folder_exists(scratch_path("store")), "%s", cases[i][0]);
    }
}

Test(run, a_model_that_cannot_fit_is_refused_with_the_numbers) {
    Outcome outcome = run_specsim("run", tiny_experiment("a.ini", "weights = synthetic\n"), "--set",
                                  "model=experiments/shapes/kimi-k2.json", "--set",
                                  "draft_length=0", "--dry-run");
    if (outcome.status == 0) cr_skip_test("this machine has the memory for Kimi-K2");
    assert_status(outcome, 2);
    assert_contains(outcome.out, "GiB (weights ");
}

Test(run, without_a_gpu_auto_says_why_and_cuda_is_refused) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    const char *ini = tiny_experiment("a.ini", "");
    Outcome automatic = run_specsim("run", ini, "--json", "--set", "device=auto");
    cr_assert_str_eq(text_at(rows_of(automatic), 0, "device"), "cpu");
    assert_contains(automatic.err, "using the CPU: ");
    assert_status(run_specsim("run", ini, "--set", "device=cuda"), 2);
}

Test(run, a_failed_expectation_exits_1) {
    const char *ini =
        tiny_experiment("a.ini", "[expect]\n"
                                 "sane = acceptance_length is between 1.01\n  and 4\n");
    assert_status(run_specsim("run", ini), 0);
    Outcome failed = run_specsim("run", ini, "--set", "draft_length=0", "--json");
    assert_status(failed, 1);
    assert_contains(failed.err, "sane");
    json_decref(parse_json_lines(failed.out));
}

Test(run, score_ignores_settings_that_do_not_apply) {
    tiny_experiment("a.ini", "");
    const char *traces = scratch_path("tiny.jsonl");
    Outcome plain = run_specsim("score", "--model", TINY_MODEL, "--traces", traces, "--json",
                                "--set", "device=cpu");
    const json_t *rows = rows_of(plain);
    cr_assert_str_eq(text_at(rows, 5, "id"), "t5");
    cr_assert_eq(json_array_size(json_object_get(json_array_get(rows, 5), "logprobs")), 16);
    Outcome odd = run_specsim("score", "--model", TINY_MODEL, "--traces", traces, "--json", "--set",
                              "device=cpu", "--set", "acceptance=typical", "--set",
                              "drafter=draft_model", "--set", "mode=scan");
    cr_assert_str_eq(odd.out, plain.out, "%s", odd.err);
}

Test(run, reproduce_confirms_a_store_and_names_what_changed) {
    const char *ini = tiny_experiment("a.ini", "temperature = 0.7\nseed = 3\n"
                                               "[sweep]\nmode = replay, scan, live\n");
    const char *id = text_at(rows_of(run_specsim("run", ini, "--json")), 0, "id");
    const char *store = scratch_path("store");
    const json_t *verdicts = rows_of(run_specsim("reproduce", store, "--json"));
    cr_assert_eq(json_array_size(verdicts), 3);
    cr_assert(json_is_true(json_object_get(json_array_get(verdicts, 2), "identical")));

    Outcome reseeded = run_specsim("reproduce", store, "--set", "seed=4");
    assert_status(reseeded, 1);
    assert_contains(reseeded.out, "seed: 3 -> 4");
    scratch_write("tiny.jsonl",
                  "{\"id\":\"t\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,3]}");
    Outcome changed = run_specsim("reproduce", store, id);
    assert_status(changed, 1);
    assert_contains(changed.out, "traces_hash: ");
    cr_assert_eq(unlink(scratch_path("tiny.jsonl")), 0);
    assert_contains(run_specsim("reproduce", store).err, "--set traces=");
    assert_status(run_specsim("reproduce", store, "xyz"), 2);
    cr_assert_eq(stored_run_count(store), 3);
}

Test(run, init_writes_an_experiment_that_runs_anywhere_and_never_overwrites) {
    setenv("SPECSIM", keep_until_exit(realpath(specsim_path(), NULL)), 1);
    cr_assert_eq(chdir(keep_until_exit(path_folder(scratch_path("x")))), 0);
    assert_status(run_specsim("init", "my #1 study"), 0);
    assert_status(run_specsim("run", "my #1 study/experiment.ini", "--set", "mode=scan", "--set",
                              "max_traces=1"),
                  0);
    cr_assert(file_exists("results/my #1 study/results.h5"));
    assert_status(run_specsim("init", "my #1 study"), 2);
}

Test(run, doctor_names_what_is_missing) {
    setenv("PATH", "/nonexistent", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    Outcome outcome = run_specsim("doctor");
    assert_status(outcome, 0);
    assert_contains(outcome.out, "runs use the CPU");
    assert_contains(outcome.out, "gnuplot-nox");
}
