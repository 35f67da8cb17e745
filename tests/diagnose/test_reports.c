// The reports in tests/data/reports, and what is said of them. The correct drafter behind them is
// known by its rounds, which sglang-sglext.jsonl has for each request.
#include "analysis/observed/diagnosis.h"
#include "analysis/observed/reports/read.h"
#include "tests/support/scratch.h"

enum { REQUESTS = 24, DRAFT_LENGTH = 3, PROMPT_STEP = 10 };

TestSuite(reports, .timeout = 20);

static const char *fixture(const char *name) {
    return keep_until_exit(string_format("tests/data/reports/%s", name));
}

static Observed read_report(const char *path, ReportOptions options) {
    Observed observed = {0};
    Error err = {0};
    assert_ok(observed_read(&observed, path, options, &err), err);
    return observed;
}

typedef struct {
    Observed correct;
    char *ids[REQUESTS];
    int32_t prompts[REQUESTS], outputs[REQUESTS];
    Hypothesis replays[2]; // the correct one, and one that accepts nothing
} Workload;

// Each request's rounds take turns through its histogram.
static void workload_open(Workload *workload) {
    *workload =
        (Workload){.correct = read_report(fixture("sglang-sglext.jsonl"), (ReportOptions){0}),
                   .replays = {{.name = "none"}, {.name = "swapped_eh_proj"}}};
    for (int i = 0; i < REQUESTS; i++) {
        const ObservedRequest *request = &workload->correct.requests[i];
        workload->ids[i] = request->id;
        workload->prompts[i] = 1 + PROMPT_STEP * (i % 4);
        workload->outputs[i] = 1;
        for (size_t bin = 0; bin < request->count; bin++)
            workload->outputs[i] += (int)(bin + 1) * request->counts[bin];
    }
    Error err = {0};
    for (int i = 0; i < 2; i++) {
        assert_ok(round_map_init(&workload->replays[i].rounds, workload->outputs, REQUESTS, &err),
                  err);
        workload->replays[i].rounds.draft_length = DRAFT_LENGTH;
    }
    memset(workload->replays[1].rounds.cells, 0, workload->replays[1].rounds.first_cells[REQUESTS]);
    for (size_t i = 0; i < REQUESTS; i++) {
        const ObservedRequest *request = &workload->correct.requests[i];
        int8_t *cell = round_map_trace(&workload->replays[0].rounds, i);
        for (int turn = 0; turn < workload->outputs[i]; turn++) {
            for (size_t bin = 0; bin < request->count; bin++) {
                if (turn >= request->counts[bin]) continue;
                *cell = (int8_t)bin;
                cell += bin + 1;
            }
        }
    }
}

static void workload_close(Workload *workload) {
    for (int i = 0; i < 2; i++) round_map_free(&workload->replays[i].rounds);
    observed_free(&workload->correct);
}

typedef struct {
    bool consistent;
    DiagnosisVerdict verdict;
    double length;
    const char *symptoms, *text;
} Answer;

static Answer ask_with(const char *path, ReportOptions options) {
    Workload workload;
    workload_open(&workload);
    Observed observed = read_report(path, options);
    Served served = {workload.ids, workload.outputs, REQUESTS, options.draft_length,
                     false,        workload.prompts};
    Evidence evidence = {0};
    Error err = {0};
    assert_ok(evidence_gather(&evidence, &observed, &served, &err), err);
    Diagnosis diagnosis;
    diagnose(&diagnosis, &evidence, workload.replays, 2,
             (DiagnosisOptions){.near_ties = DEFAULT_NEAR_TIES});
    Text symptoms = {0}, text = {0};
    for (size_t i = 0; i < json_array_size(diagnosis.symptoms); i++) {
        text_printf(&symptoms, "%s\n", json_string_value(json_array_get(diagnosis.symptoms, i)));
    }
    diagnosis_write(&diagnosis, FORMAT_TEXT, &text);
    Answer answer = {diagnosis.consistent, diagnosis.verdict, totals_length(&evidence.totals),
                     keep_until_exit(text_take(&symptoms)), keep_until_exit(text_take(&text))};
    diagnosis_free(&diagnosis);
    evidence_free(&evidence);
    observed_free(&observed);
    workload_close(&workload);
    return answer;
}

static Answer ask(const char *path) {
    return ask_with(path, (ReportOptions){0});
}

static void assert_cleared(Answer answer, double length) {
    cr_assert(answer.consistent, "%s", answer.text);
    cr_assert_str_empty(answer.symptoms, "%s", answer.text);
    cr_assert_float_eq(answer.length, length, 5e-4, "%s", answer.text);
}

static void assert_described(Answer answer, const char *symptom) {
    cr_assert_not(answer.consistent, "%s", answer.text);
    cr_assert_neq(answer.verdict, VERDICT_FAULT, "%s", answer.text);
    cr_assert_null(strstr(answer.text, "closest"), "%s", answer.text);
    assert_contains(answer.symptoms, symptom);
}

#define CORRECT_LENGTH (1 + 1585.0 / 864)

Test(reports, every_form_of_the_correct_counts_is_cleared) {
    static const char *const names[] = {"sglang-sglext.jsonl",     "llamacpp-metrics.prom",
                                        "llamacpp-server.log",     "vllm-json-logger.log",
                                        "sglang-server-info.json", "vllm-v0.log"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_cleared(ask(fixture(names[i])), CORRECT_LENGTH);
        Observed observed = read_report(fixture(names[i]), (ReportOptions){0});
        cr_assert_eq(observed.draft_length, DRAFT_LENGTH, "%s", names[i]);
        observed_free(&observed);
    }
    assert_cleared(ask_with(fixture("trtllm-bench.txt"), (ReportOptions){.draft_length = 3}),
                   CORRECT_LENGTH);
    assert_cleared(ask(fixture("sglang-idle-probes.log")), 2.84);
}

Test(reports, two_scrapes_say_how_they_were_combined) {
    const char *path = fixture("vllm-two-replicas.prom");
    assert_contains(ask(path).text,
                    "the last minus the first. If they are of different replicas, --scrapes sum");
    assert_cleared(ask_with(path, (ReportOptions){.scrapes = SCRAPES_SUM}), CORRECT_LENGTH);
}

Test(reports, a_tree_and_a_second_benchmark_are_refused) {
    static const char *const cases[][2] = {
        {"sglang-tree.log", ":1: speculative_eagle_topk=4 is a tree"},
        {"sglang-two-benchmarks.txt", ":7: a second benchmark"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Observed observed = {0};
        Error err = {0};
        cr_assert_not(observed_read(&observed, fixture(cases[i][0]), (ReportOptions){0}, &err));
        cr_assert_eq(err.kind, ERROR_INPUT);
        assert_contains(err.message, cases[i][1]);
        observed_free(&observed);
    }
}

Test(reports, dead_later_drafts_are_described) {
    static const char *const names[] = {"sglang-later-drafts-dead.jsonl",
                                        "vllm-later-drafts-dead.log"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Answer answer = ask(fixture(names[i]));
        assert_described(answer, "The first draft is healthy");
        assert_contains(answer.symptoms, "later ones are never accepted");
        cr_assert_float_eq(answer.length, 1.781, 5e-4);
    }
}

#define SGLANG_LINE(length) "#running-req: 4, #token: 90, accept len: " #length "\n"

Test(reports, a_mean_like_the_first_drafts_names_no_fault) {
    Answer answer = ask(scratch_write("dead", SGLANG_LINE(1.78)));
    assert_described(answer, "what the first draft alone gives in a correct replay (1.751)");
    cr_assert_eq(answer.verdict, VERDICT_CANNOT_TELL);
    assert_described(ask(scratch_write("low", SGLANG_LINE(1.25))), "no counts by position");
}

Test(reports, nothing_accepted_names_no_single_fault) {
    Answer answer = ask(fixture("unloaded-head.log"));
    assert_described(answer, "Nothing is accepted");
    assert_contains(answer.symptoms, "look alike: unloaded");
    cr_assert_eq(answer.verdict, VERDICT_CANNOT_TELL);
}

Test(reports, a_varying_draft_length_names_the_setting) {
    Answer answer = ask(fixture("vllm-adaptive-length.log"));
    assert_described(answer, "varies: 1505 drafted in 650 rounds");
    assert_contains(answer.symptoms, "draft_confidence");
    assert_described(ask(scratch_write("on", "speculative_adaptive=True\n" SGLANG_LINE(2.1))),
                     "varies: the engine has speculative_adaptive set");
    assert_described(ask(scratch_write("off", "speculative_adaptive=False\n" SGLANG_LINE(2.1))),
                     "no single");
}

Test(reports, a_dead_interval_is_named) {
    Answer answer = ask(fixture("decay.log"));
    assert_described(answer, "7 intervals are healthy");
    assert_contains(answer.symptoms,
                    "then 1 accepts nothing: interval 8 (01-02 17:00:00, line 8).");
}

// The pooled counts alone would pass.
Test(reports, one_dead_line_among_many_raises_the_alarm) {
    Text log = {0};
    for (int i = 0; i < 400; i++) {
        text_printf(&log, "[10:00:00 DP%d TP0] #running-req: 4, #token: 90, accept len: %.2f\n",
                    i % 2, i == 301 ? 1 : 2.5 + 0.1 * (i % 8));
    }
    Answer answer = ask(scratch_write("log", log.data));
    text_free(&log);
    assert_described(answer, "on DP1: 199 intervals are healthy");
    assert_contains(answer.symptoms, "line 302");
}

#define ENGINE(label, drafts, accepted)                                                            \
    "vllm:spec_decode_num_drafts_total{engine=\"" label "\"} " #drafts "\n"                        \
    "vllm:spec_decode_num_accepted_tokens_total{engine=\"" label "\"} " #accepted "\n"

Test(reports, a_broken_engine_is_named_by_its_label) {
    assert_described(ask(scratch_write("one", ENGINE("0", 500, 920) ENGINE("1", 700, 350))),
                     "1 accepts far less (1.50): engine=\"1\".");
    assert_described(ask(scratch_write("both", ENGINE("0", 700, 520) ENGINE("1", 800, 420))),
                     "no single");
}

// The correct rounds, but that none is accepted from `position` on in the requests that `spoilt`
// lists.
static const char *rounds_spoilt(const char *spoilt, int position) {
    Workload workload;
    workload_open(&workload);
    Text report = {0};
    for (size_t i = 0; i < REQUESTS; i++) {
        const int8_t *cells = round_map_trace(&workload.replays[0].rounds, i);
        text_printf(&report, "{\"id\": \"%s\", \"accepted_per_round\": [", workload.ids[i]);
        for (int cell = 0, accepted = 0; cell < workload.outputs[i] - 1; cell += accepted + 1) {
            bool dead = (!spoilt || strstr(spoilt, workload.ids[i])) &&
                        workload.prompts[i] + cell >= position;
            accepted = dead ? 0 : cells[cell];
            text_printf(&report, "%s%d", cell ? ", " : "", accepted);
        }
        text_append(&report, "]}\n");
    }
    const char *path = scratch_write("rounds", report.data);
    text_free(&report);
    workload_close(&workload);
    return path;
}

Test(reports, dead_requests_are_named_by_their_ids) {
    assert_cleared(ask(rounds_spoilt("", 0)), CORRECT_LENGTH);
    assert_described(ask(rounds_spoilt("t03 t17", 0)), "2 accept nothing: t03, t17.");
}

Test(reports, a_collapse_in_the_context_is_placed) {
    assert_described(ask(rounds_spoilt(NULL, 64)), "stop being accepted near position 64 ");
}
