// tests/data/observed holds accepted counts from bf16 runs on an NVIDIA H200, for the traces of
// INI.
#include "base/file.h"
#include "tests/support/experiments.h"

#include <math.h>

#define INI "experiments/regressions/no_yarn_scale.ini"
#define diagnose(...) run_specsim("diagnose", INI, "--set", in_scratch("output"), __VA_ARGS__)
#define LARGE "--fault", "draft_state_before_norm"

TestSuite(diagnose, .timeout = 600);

static const char *in_scratch(const char *setting) {
    return assignment(setting, scratch_path(setting));
}

static const char *observed(const char *fault) {
    return keep_until_exit(string_format("tests/data/observed/%s.jsonl", fault));
}

// Valid to the end of the test.
static const json_t *answer_of(Outcome outcome, int status) {
    assert_status(outcome, status);
    outcome.status = 0;
    return json_array_get(rows_of(outcome), 0);
}

static void assert_verdict(Outcome outcome, int status, const char *verdict, const char *first) {
    const json_t *answer = answer_of(outcome, status);
    const json_t *best = json_array_get(json_object_get(answer, "ranking"), 0);
    cr_assert_str_eq(json_text_or(answer, "verdict", ""), verdict, "%s", outcome.out);
    cr_assert_str_eq(json_text_or(best, "fault", ""), first, "%s", outcome.out);
}

// Eight short traces put the true fault first, but only a large one beyond doubt.
Test(diagnose, ranks_the_true_fault_of_a_bf16_engine_first) {
    assert_verdict(diagnose("--observed", observed("draft_state_before_norm"), "--json"), 1,
                   "fault", "draft_state_before_norm");
    assert_verdict(diagnose("--observed", observed("padded_stale"), "--json"), 0, "cannot_tell",
                   "padded_stale");
    assert_verdict(diagnose("--observed", observed("none"), "--json"), 0, "cannot_tell", "none");
    assert_verdict(diagnose("--observed", observed("none"), "--json", LARGE), 0, "correct", "none");

    Outcome unlisted = diagnose("--observed", observed("draft_state_before_norm"), "--fault",
                                "missing_prompt", "--markdown");
    assert_status(unlisted, 1);
    assert_contains(unlisted.out, "none of these faults fits");
    assert_contains(unlisted.out, "| missing_prompt");
}

Test(diagnose, takes_a_store_and_the_totals_of_a_run) {
    const char *store = scratch_path("engine");
    Outcome run = run_specsim("run", "experiments/regressions/swapped_eh_proj.ini", "--set",
                              assignment("output", store), "--set", "max_traces=3", "--json");
    const char *totals = scratch_write("totals.json", strchr(run.out, '\n') + 1);
#define FEW "--set", "max_traces=3", "--fault", "swapped_eh_proj", "--json"
    assert_verdict(diagnose("--observed", totals, FEW), 1, "fault", "swapped_eh_proj");
    assert_verdict(diagnose("--observed", store, "--where", "fault=none", FEW), 0, "correct",
                   "none");
    Outcome ambiguous = diagnose("--observed", store, FEW);
    assert_status(ambiguous, 2);
    assert_contains(ambiguous.err, "2 runs, where one is needed");
}

// Each is tried against a fault that looks like it.
Test(diagnose, names_the_faults_of_other_drafters_and_of_the_scheduler) {
    static const char *const cases[][4] = {
        {"tests/data/vllm/dflash/experiment.ini", "max_traces=3", "taps_off_by_one",
         "missing_prompt"},
        {"experiments/regressions/no_vocabulary_map.ini", "max_traces=6", "no_vocabulary_map",
         "swapped_eh_proj"},
        {"experiments/regressions/resume_without_cache.ini", "cache_tokens=200",
         "resume_without_cache", "missing_prompt"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *ini = cases[i][0], *setting = cases[i][1], *fault = cases[i][2];
        const char *engine = scratch_path(fault);
        run_specsim("run", ini, "--set", setting, "--set", assignment("fault", fault), "--set",
                    assignment("output", engine));
        assert_verdict(run_specsim("diagnose", ini, "--set", setting, "--set", in_scratch("output"),
                                   "--set", "engine=vllm", "--observed", engine, "--fault", fault,
                                   "--fault", cases[i][3], "--json"),
                       1, "fault", fault);
    }
}

Test(diagnose, runs_the_drafter_alone_on_states_that_it_saves) {
    Outcome outcome = diagnose("--observed", observed("draft_state_before_norm"), "--set",
                               in_scratch("states"), LARGE, "--fault", "padded_stale");
    assert_status(outcome, 1);
    assert_contains(outcome.out, "the fault is draft_state_before_norm");
    assert_contains(outcome.out, "padded_stale (approximate)");
}

static const char *record_at(const char *temperature) {
    const char *path = scratch_path(temperature);
    const char *prompts =
        scratch_write("prompts.txt", "import os\nclass A:\ndef f(self\nThe\nif x\nfor i\n");
    Outcome outcome =
        run_specsim("record", "--model", BUNDLED_MODEL, "--prompts", prompts, "--output", path,
                    "--temperature", temperature, "--max-new-tokens", "32", "--ignore-eos");
    assert_status(outcome, 0);
    return path;
}

// "TRACES,FILE" of an engine that served this text with this fault.
static const char *period(const char *traces, const char *fault, const char *name) {
    Outcome run = run_specsim("run", bundled_experiment("engine.ini", ""), "--json", "--set",
                              assignment("traces", traces), "--set", assignment("fault", fault),
                              "--set", "draft_length=5", "--set", "max_traces=0");
    assert_status(run, 0);
    return keep_until_exit(string_format("%s,%s", traces, scratch_write(name, run.out)));
}

static void assert_cause(Outcome outcome, int status, const char *cause, const char *part) {
    const json_t *answer = answer_of(outcome, status), *causes = json_object_get(answer, "causes");
    cr_assert_eq(json_array_size(causes), cause != NULL, "%s", outcome.out);
    cr_assert(string_equals(json_string_value(json_array_get(causes, 0)), cause), "%s",
              outcome.out);
    cr_assert_float_eq(json_real_or(answer, part, NAN), json_real_or(answer, "change", NAN), 1e-6,
                       "%s", outcome.out);
}

Test(diagnose, separates_the_text_from_the_engine) {
    const char *greedy = record_at("0"), *cold = period(greedy, "none", "cold.json");
    const char *hot = period(record_at("2"), "none", "hot.json");
    const char *broken = period(greedy, "swapped_eh_proj", "broken.json");
#define SINCE_COLD(after, ...)                                                                     \
    diagnose("--before", cold, "--after", after, "--fault", "swapped_eh_proj", __VA_ARGS__)
    assert_cause(SINCE_COLD(cold, "--json"), 0, NULL, "engine_change");
    assert_cause(SINCE_COLD(hot, "--json"), 0, "temperature", "within_category_change");
    assert_cause(SINCE_COLD(hot, "--json", "--set", "temperature=1"), 0, "workload",
                 "within_category_change");
    assert_cause(SINCE_COLD(broken, "--json"), 1, "fault", "engine_change");
    assert_contains(SINCE_COLD(broken, "--markdown").out, "Cause: a fault in the engine.");
}

// Totals in bf16 cannot tell so small a fault from near-ties.
Test(diagnose, on_one_text_a_change_is_the_engines) {
    const char *periods[] = {
        scratch_write("before", "{\"num_drafts\": 200, \"num_accepted_tokens\": 380}"),
        scratch_write("after", "{\"num_drafts\": 204, \"num_accepted_tokens\": 376}")};
    Outcome outcome = diagnose("--before", BUNDLED_TRACES, "--before", periods[0], "--after",
                               BUNDLED_TRACES, "--after", periods[1], "--fault", "old_page");
    assert_contains(outcome.out, "Cause: the engine");
}

Test(diagnose, totals_on_one_text_blame_an_injected_fault) {
    const char *totals[2];
    for (int i = 0; i < 2; i++) {
        Outcome run = run_specsim("run", INI, "--json", "--set", in_scratch("output"), "--set",
                                  "page_size=16", "--set", i ? "fault=old_page" : "fault=none");
        totals[i] = scratch_write(i ? "after" : "before", run.out);
    }
    assert_cause(diagnose("--before", BUNDLED_TRACES, "--before", totals[0], "--after",
                          BUNDLED_TRACES, "--after", totals[1], "--fault", "old_page", "--set",
                          "page_size=16", "--json"),
                 1, "fault", "engine_change");
}

#define TRACE(id, category, output)                                                                \
    "{\"id\":\"" id "\",\"category\":\"" category                                                  \
    "\",\"prompt_token_ids\":[0,1000,996,200],\"output_token_ids\":" output "}\n"
#define EASY(id) TRACE(id, "easy", "[1000,996,200,1000,996,200,1000,996,200,1000,996,200,1000]")
#define HARD(id) TRACE(id, "hard", "[17,1501,42,977,310,1203,88,654,1999,5]")

Test(diagnose, more_of_a_hard_category_is_a_change_of_mix) {
    const char *before =
        period(scratch_write("before.jsonl", EASY("a") HARD("b")), "none", "before.json");
    const char *after =
        period(scratch_write("after.jsonl", EASY("a") HARD("b") HARD("c")), "none", "after.json");
    const json_t *answer =
        answer_of(diagnose("--before", before, "--after", after, "--json", LARGE), 0);
    double change = json_real_or(answer, "change", NAN);
    cr_assert_lt(change, -0.01);
    cr_assert_float_eq(json_real_or(answer, "category_mix_change", NAN), change, 1e-9);
}

Test(diagnose, refuses_before_any_replay) {
    const struct {
        Outcome outcome;
        const char *message;
    } cases[] = {
        {diagnose("--json"), "no trace has accepted_per_round"},
        {diagnose("--observed", scratch_path("absent")), "absent"},
        {diagnose("--observed",
                  scratch_write(
                      "vllm.log",
                      "speculative_config=SpeculativeConfig(method='ngram')\naccept len: 1.3")),
         "drafted with ngram, but drafter is mtp"},
        {diagnose("--observed",
                  scratch_write("sglang.log", "speculative_algorithm='EAGLE3'\naccept len: 1.3")),
         "--set drafter=eagle3"},
        {diagnose("--before", BUNDLED_TRACES), "--after TRACES,FILE is needed"},
        {diagnose("--observed", observed("none"), "--after", BUNDLED_TRACES), "not both"},
        {diagnose("--observed", observed("none"), "--fault", "padded_stal"), "padded_stale"},
        {diagnose("--observed", observed("none"), "--engine-dtype", "fp33"), "expected fp32"},
        {diagnose("--observed", observed("none"), "--scrapes", "all"), "difference or sum"},
        {diagnose("--observed", observed("none"), "--set", "draft_length=2"), "draft_length is 2"},
        {diagnose("--observed", observed("none"), "--set", "page_size=1,2"), "several values"},
        {diagnose("--observed", observed("none"), "--set", "acceptance=typical"), "recorded text"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_status(cases[i].outcome, 2);
        assert_contains(cases[i].outcome.err, cases[i].message);
    }
    cr_assert_not(folder_exists(scratch_path("output")));
}
