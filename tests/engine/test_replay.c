#include "sim/spec/faults.h"
#include "tests/support/jobs.h"

#include <math.h>

enum { GOLDEN_TRACES = 8 };

static json_t *golden(const char *name) {
    json_t *values = json_load_file(name, 0, NULL);
    cr_assert_not_null(values, "%s", name);
    return values;
}

static void assert_golden_counts(const Record *record, const json_t *expected) {
    const char *totals[] = {"num_drafts", "num_draft_tokens", "num_accepted_tokens"};
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        cr_assert_eq(sum_in(record, "traces", totals[i]), json_int_or(expected, totals[i], -1),
                     "%s is %g", totals[i], sum_in(record, "traces", totals[i]));
    }
    const json_t *by_position = json_object_get(expected, "accepted_per_position");
    const int32_t *accepted = ints_in(record, "rounds", "accepted");
    for (size_t position = 0; position < json_array_size(by_position); position++) {
        json_int_t count = 0;
        for (size_t i = 0, rounds = rows_in(record, "rounds"); i < rounds; i++) {
            count += accepted[i] > (int)position;
        }
        cr_assert_eq(count, json_integer_value(json_array_get(by_position, position)));
    }
}

TestOnBothBackEnds(golden, counts_equal_the_pytorch_replay) {
    Stage *stage = stage_bundled(kind, GOLDEN_TRACES, 0);
    json_t *all = golden("tests/data/golden/acceptance.json");
    int checked = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *expected = json_array_get(all, i);
        stage->job.spec.draft_length = (int)json_int_or(expected, "draft_length", 0);
        if (kind == DEVICE_CPU && stage->job.spec.draft_length != 5) continue; // to stay quick
        bool stale = strcmp(json_text_or(expected, "padding", ""), "padded_stale") == 0;
        stage->job.spec.padding = stale ? PADDING_STALE : PADDING_PADDED;
        assert_golden_counts(job_record(&stage->job), expected);
        checked++;
    }
    cr_assert_geq(checked, 2);
    json_decref(all);
}

TestOnBothBackEnds(golden, logprobs_equal_those_of_transformers) {
    Stage *stage = stage_bundled(kind, GOLDEN_TRACES, 48);
    stage->job.engine.prefill_chunk = 100;
    json_t *all = golden("tests/data/golden/logprobs.json");
    float *scores = NULL;
    Error err = {0};
    assert_ok(engine_score(&stage->job, &scores, &err), err);
    const double *replayed = reals_in(job_record(&stage->job), "traces", "logprob");
    const float *score = scores;
    for (int i = 0; i < GOLDEN_TRACES; i++) {
        const Trace *trace = &stage->traces.items[i];
        double sum = 0;
        for (int t = 0; t < trace->length - trace->prompt_length; t++, score++) {
            double expected = json_number_value(json_array_get(json_object_get(all, trace->id), t));
            cr_assert(fabs(*score - expected) < 1e-3, "%s[%d]: %g, not %g", trace->id, t, *score,
                      expected);
            sum += expected;
        }
        cr_assert(fabs(replayed[i] - sum) < 1e-2, "the decode path gives %g, not %g", replayed[i],
                  sum);
    }
    free(scores);
    json_decref(all);
}

static void assert_same_as(const Record *expected, const Job *job, const char *what) {
    const Record *record = job_record(job);
    cr_assert(same_rounds(expected, record), "%s changes the rounds", what);
    double gap = sum_in(record, "traces", "logprob") - sum_in(expected, "traces", "logprob");
    cr_assert(fabs(gap) < 1e-2, "%s moves the target's log-probability by %g", what, gap);
}

#define assert_no_change(base, expected, ...)                                                      \
    do {                                                                                           \
        Job job = base;                                                                            \
        __VA_ARGS__;                                                                               \
        assert_same_as(expected, &job, #__VA_ARGS__);                                              \
    } while (0)

TestOnBothBackEnds(replay, engine_settings_change_no_count) {
    Job base = stage_bundled(kind, 5, 20)->job;
    base.engine.batch_size = 3;
    const Record *expected = job_record(&base);
    assert_no_change(base, expected, job.spec.padding = PADDING_UNPADDED);
    assert_no_change(base, expected, job.spec.padding = PADDING_MASKED);
    assert_no_change(base, expected, job.engine.batch_size = 1, job.engine.page_size = 1);
    assert_no_change(base, expected, job.engine.page_size = 5, job.engine.prefill_chunk = 7);
    assert_no_change(base, expected, job.engine.cuda_graph = false, job.engine.keep_drafts = true);
    assert_no_change(base, expected, job.engine.planner = PLANNER_STALE,
                     job.engine.time_kernels = true);
    assert_no_change(base, expected, job.engine.cache_tokens = 256);
}

TestOnBothBackEnds(replay, attention_paths_change_no_count) {
    const Record *expected = NULL;
    for (AttentionKind attention = 0; attention <= ATTENTION_MHA; attention++) {
        Job base = stage_open(kind, BUNDLED_MODEL, (ModelOptions){.attention = attention})->job;
        base.traces = stage_bundled(kind, 3, 16)->job.traces;
        if (!expected) expected = job_record(&base);
        base.spec.padding = PADDING_UNPADDED; // its ragged rows take both paths in one pass
        assert_no_change(base, expected, job.engine.query_len = QUERY_LEN_VARLEN);
        assert_no_change(base, expected, job.engine.query_len = QUERY_LEN_UNIFORM);
        assert_no_change(base, expected, job.engine.query_len = QUERY_LEN_SINGLE);
    }
}

Test(replay, stale_lengths_do_not_depend_on_who_had_the_pages) {
    Job base = stage_bundled(DEVICE_CPU, 4, 32)->job;
    base.spec.padding = PADDING_STALE;
    base.spec.draft_length = 6;
    assert_no_change(base, job_record(&base), job.engine.batch_size = 1, job.engine.page_size = 4);
}

Test(replay, a_draft_length_of_one_is_immune_to_stale_lengths) {
    Job base = stage_bundled(DEVICE_CPU, 4, 24)->job;
    base.spec.draft_length = 1;
    assert_no_change(base, job_record(&base), job.spec.padding = PADDING_STALE);
}

static bool same_drafts(const Record *a, const Record *b) {
    size_t count = rows_in(a, "drafts");
    return count == rows_in(b, "drafts") &&
           memcmp(ints_in(a, "drafts", "token"), ints_in(b, "drafts", "token"),
                  count * sizeof(int32_t)) == 0;
}

TestOnBothBackEnds(faults, each_changes_the_drafts_and_none_the_target) {
    Job job = stage_bundled(kind, 3, 24)->job;
    job.spec.draft_length = 6;
    job.engine.page_size = 4;
    job.engine.keep_drafts = true;
    const Record *correct = job_record(&job);
    cr_assert(same_drafts(correct, job_record(&job)));
    for (FaultId fault = 0; fault < FAULT_COUNT; fault++) {
        const Fault *entry = &fault_catalogue[fault];
        if (entry->needs_mixed || entry->needs_prefix_cache) continue; // see test_scheduling.c
        if (!fault_suits(fault, &job.spec)) continue;
        job.spec.faults = 1u << fault;
        const Record *faulty = job_record(&job);
        cr_assert_not(same_drafts(correct, faulty), "%s changes nothing", fault_name(fault));
        cr_assert(fabs(sum_in(faulty, "traces", "logprob") - sum_in(correct, "traces", "logprob")) <
                  1e-2);
    }
}

Test(replay, kept_drafts_name_the_rows_that_gave_them) {
    Job job = stage_bundled(DEVICE_CPU, 1, 16)->job;
    job.engine.keep_drafts = true;
    const Record *record = job_record(&job);
    const int32_t *starts = ints_in(record, "rounds", "position");
    cr_assert_eq(rows_in(record, "drafts"), 3 * rows_in(record, "rounds"));
    for (int i = 0; i < (int)rows_in(record, "drafts"); i++) {
        int position = starts[i / 3] - 1 + i % 3;
        cr_assert_eq(ints_in(record, "drafts", "round")[i], i / 3);
        cr_assert_eq(ints_in(record, "drafts", "position")[i], position);
        cr_assert_eq(ints_in(record, "drafts", "slot")[i], position);
        cr_assert_eq(ints_in(record, "drafts", "visible")[i], position + 1);
    }
}

TestOnBothBackEnds(replay, confidence_shortens_proposals_alike_with_and_without_padding) {
    Job base = stage_bundled(kind, 3, 24)->job;
    base.spec.draft_confidence = 0.5;
    const Record *padded = job_record(&base);
    double drafted = sum_in(padded, "rounds", "drafted");
    cr_assert(drafted > 0 && drafted < 2.5 * (double)rows_in(padded, "rounds"));
    assert_no_change(base, padded, job.spec.padding = PADDING_UNPADDED);
}

Test(replay, the_drafter_keeps_up_while_a_large_batch_does_not_speculate) {
    Stage *stage = stage_bundled(DEVICE_CPU, 2, 40);
    stage->traces.items[1].length = stage->traces.items[1].prompt_length + 12;
    Job job = stage->job;
    job.engine.mode = MODE_SCAN;
    const int32_t *matched = ints_in(job_record(&job), "matches", "matched");
    job = stage->job;
    job.spec.speculate_below_batch = 2;
    const Record *record = job_record(&job);
    cr_assert_gt(sum_in(record, "rounds", "accepted"), 0);
    for (size_t i = 0; i < rows_in(record, "rounds"); i++) {
        bool alone =
            ints_in(record, "steps", "requests")[ints_in(record, "rounds", "step")[i]] == 1;
        int start = ints_in(record, "rounds", "position")[i] - stage->traces.items[0].prompt_length;
        cr_assert_eq(ints_in(record, "rounds", "drafted")[i], alone ? 3 : 0);
        cr_assert_eq(ints_in(record, "rounds", "accepted")[i], alone ? matched[start] : 0);
    }
}

Test(replay, traces_too_short_for_a_round_have_none) {
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    for (int length = 1; length <= 3; length++)
        stage_add_trace(stage, (int32_t[]){7, 8, 9}, 1, length);
    stage->job.spec.draft_length = MAX_DRAFT_LENGTH;
    for (RunMode mode = MODE_REPLAY; mode <= MODE_LIVE; mode++) {
        stage->job.engine.mode = mode;
        const Record *record = job_record(&stage->job);
        cr_assert_arr_eq(ints_in(record, "traces", "num_drafts"), ((int32_t[]){0, 0, 1}), 12);
        cr_assert_arr_eq(ints_in(record, "traces", "scored_tokens"), ((int32_t[]){0, 1, 2}), 12);
        cr_assert_arr_eq(ints_in(record, "traces", "output_tokens"), ((int32_t[]){0, 1, 2}), 12);
    }
}
