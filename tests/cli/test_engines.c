// diagnose, explain and compare on runs that vLLM recorded: see tests/data/engines/README.md. To be
// quick, a diagnosis takes the first traces and few faults; tests/benchmarks/engines.py takes all.
#include "base/text.h"
#include "tests/support/experiments.h"

#include <math.h>

#define RUN(name) keep_until_exit(string_format("tests/data/engines/%s.jsonl", name))
#define UNZEROED "tests/data/vllm/mtp-as-sglang/traces.jsonl"
#define AS_VLLM "--set", "engine=vllm"
#define on_run(command, traces, count, ...)                                                        \
    run_specsim(command, bundled_experiment("engine.ini", "page_size = 16\n"), "--set",            \
                assignment("traces", traces), "--set", assignment("max_traces", #count),           \
                __VA_ARGS__)
#define diagnose(traces, count, ...)                                                               \
    answer_of(on_run("diagnose", traces, count, "--json", __VA_ARGS__))

TestSuite(engines, .timeout = 900);

// With the exit status as `status`.
static const json_t *answer_of(Outcome outcome) {
    cr_assert_leq(outcome.status, 1, "%s", outcome.err);
    int status = outcome.status;
    outcome.status = 0;
    json_t *answer = json_array_get(rows_of(outcome), 0);
    json_put_int(answer, "status", status);
    return answer;
}

static const char *dumped(const json_t *value) {
    return keep_until_exit(json_dumps(value, JSON_ENCODE_ANY));
}

static void assert_verdict(const json_t *answer, int status, const char *verdict) {
    cr_assert_eq(json_int_or(answer, "status", -1), status, "%s", dumped(answer));
    cr_assert_str_eq(json_text_or(answer, "verdict", ""), verdict, "%s", dumped(answer));
}

static void assert_named(const json_t *answer, const char *fault, bool approximate) {
    assert_verdict(answer, 1, "fault");
    cr_assert_str_eq(json_text_or(answer, "fault", ""), fault);
    const json_t *first = json_array_get(json_object_get(answer, "ranking"), 0);
    cr_assert_eq(json_is_true(json_object_get(first, "approximate")), approximate);
}

Test(engines, bf16_is_cleared_but_a_bug_of_that_size_in_fp32_is_not) {
    const json_t *answer = diagnose(RUN("bf16"), 12, AS_VLLM, "--fault", "padded_stale");
    assert_verdict(answer, 0, "correct");
    cr_assert_str_eq(dumped(json_object_get(answer, "symptoms")), "[]");
    assert_verdict(diagnose(RUN("lengths-aliased"), 12, AS_VLLM, "--fault", "padded_stale",
                            "--engine-dtype", "fp32"),
                   1, "none_of_these");
}

Test(engines, the_state_before_the_norm_is_named) {
    assert_named(diagnose(RUN("gpu-glm-0.26"), 4, AS_VLLM, "--fault", "draft_state_before_norm",
                          "--fault", "no_catch_up"),
                 "draft_state_before_norm", false);
}

Test(engines, the_stale_lengths_of_vllm_are_named) {
    const json_t *answer = diagnose(RUN("padded-stale"), 12, AS_VLLM, "--fault", "padded_stale",
                                    "--engine-dtype", "fp32");
    assert_named(answer, "padded_stale", true);
    cr_assert_str_eq(dumped(json_object_get(answer, "fitting_engines")), "[\"vllm\"]");
    assert_named(diagnose(RUN("gpu-padded-stale"), 8, AS_VLLM, "--fault", "padded_stale"),
                 "padded_stale", true);
}

Test(engines, the_context_limit_is_placed) {
    const json_t *answer = diagnose(RUN("context-limit"), 8, AS_VLLM, "--fault", "swapped_eh_proj");
    assert_verdict(answer, 1, "none_of_these");
    assert_contains(dumped(json_object_get(answer, "symptoms")),
                    "stop being accepted near position 112");
    assert_contains(dumped(json_object_get(answer, "symptoms")), "max_model_len");
}

Test(engines, sampled_drafts_suggest_the_rule_that_clears_them) {
#define FEW AS_VLLM, "--fault", "swapped_eh_proj"
    Outcome outcome = on_run("diagnose", RUN("sampled-drafts"), 8, FEW);
    assert_status(outcome, 1);
    assert_contains(outcome.out, "more than argmax drafts can give");
    assert_contains(outcome.out, "acceptance = rejection");
    cr_assert_null(strstr(outcome.out, "closest"));
    assert_verdict(diagnose(RUN("sampled-drafts"), 8, FEW, "--set", "acceptance=rejection"), 0,
                   "correct");
}

Test(engines, the_conventions_of_any_engine_are_correct) {
#define STRICT "--fault", "swapped_eh_proj", "--engine-dtype", "fp32"
    const json_t *answer = diagnose(UNZEROED, 8, STRICT);
    assert_verdict(answer, 0, "correct");
    cr_assert_str_eq(dumped(json_object_get(answer, "fitting_engines")), "[\"sglang\"]");
    assert_verdict(diagnose(UNZEROED, 8, STRICT, AS_VLLM), 1, "none_of_these");
}

// Their weights are random, so that any wrong draft shows.
Test(engines, every_drafter_is_cleared_against_the_faults_that_apply) {
    static const char *const cases[][3] = {{"eagle3-llama", "one_slot", "chunk_last_token"},
                                           {"dflash", "taps_off_by_one", "one_slot"},
                                           {"ngram", "none", "old_page"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *ini =
            keep_until_exit(string_format("tests/data/vllm/%s/experiment.ini", cases[i][0]));
        const char *model = i == 2 ? "model=" BUNDLED_MODEL : "model=model";
        const json_t *answer = answer_of(run_specsim(
            "diagnose", ini, "--set", model, "--set", assignment("output", scratch_path("store")),
            "--set", assignment("states", scratch_path("states")), "--engine-dtype", "fp32",
            "--json"));
        cr_assert_eq(json_int_or(answer, "status", -1), 0, "%s", dumped(answer));
        const char *ranking = dumped(json_object_get(answer, "ranking"));
        assert_contains(ranking, cases[i][1]);
        cr_assert(!strstr(ranking, cases[i][2]), "%s", ranking);
    }
}

Test(engines, scrapes_beside_the_traces_are_their_report) {
    const char *traces = scratch_write(
        "run.jsonl",
        "{\"id\":\"a\",\"prompt_token_ids\":[0,1000],\"output_token_ids\":[996,200,1000,996]}");
    scratch_write(
        "run.jsonl.metrics",
        "vllm:spec_decode_num_drafts_total 2\nvllm:spec_decode_num_accepted_tokens_total 1\n");
    cr_assert_eq(json_real_or(diagnose(traces, 1, "--fault", "old_page"), "acceptance_length", 0),
                 1.5);
}

Test(engines, explain_shows_where_the_engine_leaves_the_replay) {
    const json_t *answer = answer_of(
        on_run("explain", RUN("padded-stale"), 2, "--observed", RUN("padded-stale"), "--json"));
    const json_t *pair = json_object_get(json_object_get(answer, "first"), "outcome");
    cr_assert_eq(json_int_or(json_array_get(pair, 0), "round", -1), 3, "%s", dumped(answer));
    cr_assert_eq(json_int_or(json_array_get(pair, 0), "accepted", -1), 1);
    cr_assert_eq(json_int_or(json_array_get(pair, 1), "accepted", -1), 2);
    assert_contains(
        on_run("explain", RUN("padded-stale"), 2, "--observed", RUN("padded-stale")).out,
        "their draft 2 differs");

    const char *ngram = "tests/data/vllm/ngram-old-runner/traces.jsonl";
    assert_contains(on_run("explain", ngram, 2, "--observed", ngram, "--set", "drafter=ngram",
                           "--set", "draft_length=4")
                        .out,
                    "never leaves the replay");
    Outcome totals =
        on_run("explain", RUN("bf16"), 2, "--observed", "tests/data/reports/decay.log");
    assert_status(totals, 2);
    assert_contains(totals.err, "does not list every request's rounds");
}

enum { TRACES = 20, TOKENS = 61 };

// Each round accepts `accepted` drafts, and only the first `drafting` tokens have any. Trace i has
// one round split in i % 3 places, so that traces vary.
static const char *engine_run(const char *name, int text, int accepted, int drafting, int traces) {
    Text file = {0};
    for (int i = 0; i < traces; i++) {
        text_printf(&file, "{\"id\":\"%s%d\",\"prompt_token_ids\":[%d],\"output_token_ids\":[%d",
                    name, i, i, text);
        for (int token = 1; token < TOKENS; token++) text_append(&file, ",1");
        text_append(&file, "],\"accepted_per_round\":[");
        for (int done = 0, round = 0, count = 0; done < drafting; done += count + 1, round++) {
            count = round < i % 3 ? 0 : min_int(accepted, drafting - done - 1);
            text_printf(&file, "%s%d", round ? "," : "", count);
        }
        text_append(&file, "]}\n");
    }
    const char *path = scratch_write(name, file.data);
    text_free(&file);
    return path;
}

#define compare(...) answer_of(run_specsim("compare", __VA_ARGS__, "--json"))

Test(engines, compare_pairs_equal_texts_whatever_their_ids) {
    const char *before = engine_run("a", 0, 3, TOKENS - 1, TRACES),
               *worse = engine_run("b", 0, 2, TOKENS - 1, TRACES);
    assert_verdict(compare(before, engine_run("c", 0, 3, TOKENS - 1, TRACES)), 0, "identical");
    const json_t *answer = compare(before, worse);
    assert_verdict(answer, 1, "regression");
    cr_assert_eq(json_int_or(answer, "paired_traces", 0), TRACES);
    // 7 traces have 15 rounds, and the other 13 have 16 or 17.
    cr_assert_float_eq(json_real_or(answer, "baseline_acceptance_length", NAN),
                       1200.0 / (7 * 15 + 7 * 16 + 6 * 17), 1e-9);
    assert_verdict(compare(before, worse, "--max-drop", "30%"), 0, "lower");
    assert_verdict(compare(worse, before), 0, "higher");

    const char *fewer = engine_run("d", 0, 3, TOKENS - 1, TRACES - 2);
    assert_verdict(compare(before, fewer), 0, "identical");
    assert_verdict(compare(before, fewer, "--fail-on-missing"), 1, "identical");
}

Test(engines, compare_takes_other_texts_as_two_samples) {
    const json_t *answer = compare(RUN("bf16"), RUN("padded-stale"));
    assert_verdict(answer, 0, "not significant");
    cr_assert(json_is_false(json_object_get(answer, "paired")));
    assert_verdict(compare(RUN("sampled-drafts"), RUN("bf16")), 1, "regression");
}

Test(engines, compare_counts_the_steps_that_had_no_draft) {
    const json_t *answer = compare(engine_run("a", 0, 3, TOKENS - 1, TRACES),
                                   engine_run("b", 1, 4, TOKENS / 2, TRACES));
    assert_verdict(answer, 1, "regression");
    cr_assert_gt(json_real_or(answer, "change", NAN), 0);
    cr_assert_lt(json_real_or(answer, "tokens_per_round_change", NAN), -0.5);
}

Test(engines, compare_refuses_traces_with_no_counts) {
    Outcome outcome = run_specsim("compare", RUN("bf16"), BUNDLED_TRACES);
    assert_status(outcome, 2);
    assert_contains(outcome.err, "mixed.jsonl: no trace has accepted_per_round");
}
