#include "base/text.h"
#include "sim/spec/drafters/drafter.h"
#include "sim/spec/rules.h"
#include "tests/support/jobs.h"

#include <math.h>

// Tokens are letters.
static const char *lookup_as(EngineKind engine, const char *text, int shortest, int longest,
                             int limit) {
    static char letters[MAX_DRAFT_LENGTH + 1];
    int32_t tokens[64], drafts[MAX_DRAFT_LENGTH];
    int length = (int)strlen(text);
    for (int i = 0; i < length; i++) tokens[i] = (unsigned char)text[i];
    Drafter *drafter = NULL;
    Error err = {0};
    SpecOptions spec = {.draft_length = limit,
                        .drafter = DRAFTER_NGRAM,
                        .engine = engine,
                        .ngram_min = shortest,
                        .ngram_max = longest};
    assert_ok(drafter_open(&drafter, &(DrafterSetup){.spec = &spec}, &err), err);
    int count =
        drafter->type->look_up(drafter, &(History){0, tokens, 1, length - 1}, limit, drafts);
    drafter_close(drafter);
    for (int i = 0; i < count; i++) letters[i] = (char)drafts[i];
    letters[count] = 0;
    return letters;
}

#define lookup(...) lookup_as(ENGINE_REFERENCE, __VA_ARGS__)

Test(ngram, vllm_s_follows_the_latest_occurrence_and_fills_up_with_the_newest_token) {
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abcde", 1, 3, 2), "ee");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abXabYab", 2, 2, 1), "Y");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abcXbcYabc", 2, 3, 2), "Xb", "the longest goes first");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abXb", 2, 3, 2), "bb");
    cr_assert_str_eq(lookup_as(ENGINE_VLLM, "abcab", 1, 2, 5), "cabbb");
}

Test(ngram, follows_the_earliest_occurrence_of_the_longest_suffix) {
    cr_assert_str_eq(lookup("abcde", 1, 3, 2), "");
    cr_assert_str_eq(lookup("abXabYab", 2, 2, 1), "X");
    cr_assert_str_eq(lookup("bcXabcYZabc", 2, 3, 2), "YZ");
    cr_assert_str_eq(lookup("bcXabcYZabc", 2, 2, 2), "Xa");
    cr_assert_str_eq(lookup("abXb", 2, 3, 2), "");
    cr_assert_str_eq(lookup("abcab", 1, 2, 8), "cab", "it stops at the end of the text");
    cr_assert_str_eq(lookup("aaaa", 1, 3, 8), "a");
}

static Stage *stage_with_drafts(const char *drafts) {
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    stage_add_trace(stage, (int32_t[]){5, 6, 10, 11, 12, 13, 14, 15}, 2, 8);
    stage->job.spec.drafter = DRAFTER_RECORDED;
    stage->job.spec.drafts = scratch_write("drafts.jsonl", drafts);
    return stage;
}

Test(recorded, drafts_come_from_the_round_s_position) {
    Stage *stage = stage_with_drafts("{\"id\": \"other\", \"drafts\": 1}\n"
                                     "{\"id\": \"trace-1\", \"drafts\": "
                                     "[[11, 99], [12], [], [14, 15, 0, 0], [15], []]}\n");
    for (RunMode mode = MODE_REPLAY; mode <= MODE_SCAN; mode++) {
        stage->job.engine.mode = mode;
        const Record *record = job_record(&stage->job);
        cr_assert_eq(rows_in(record, "rounds"), 3);
        cr_assert_arr_eq(ints_in(record, "rounds", "position"), ((int32_t[]){2, 4, 5}), 12);
        cr_assert_arr_eq(ints_in(record, "rounds", "drafted"), ((int32_t[]){2, 0, 3}), 12);
        cr_assert_arr_eq(ints_in(record, "rounds", "accepted"), ((int32_t[]){1, 0, 2}), 12);
        cr_assert_eq(sum_in(record, "traces", "num_drafts"), 2, "no proposal is no draft");
    }
}

Test(recorded, a_bad_file_is_refused_by_line_and_cause) {
    const char *cases[][2] = {
        {"\n{\"id\": \"trace-1\", \"drafts\": [[1]]}", "drafts.jsonl:2: \"drafts\" has 1 lists"},
        {"{\"id\": \"trace-1\", \"drafts\": [[], [], [1, 9999], [], []]}",
         "drafts.jsonl:1: drafts[2]: draft 1 is not a token"},
        {"{\"id\": \"trace-1\", \"drafts\": [1, 2, 3, 4, 5]}", "drafts[0]: is not a list"},
        {"{\"drafts\": []}", "drafts.jsonl:1: the record has no \"id\""},
        {"{\"id\": \"other\", \"drafts\": []}", "no drafts for the trace on line 1"},
        {"{\"id\": \"trace-1\", \"drafts\": [[], [], [], [], []]}\n{\"id\": \"trace-1\"}",
         "drafts.jsonl:2: line 1 has the same id"},
        {"{\"id\": \"trace-1\", \"drafts\": [[], [], [], [], [], [], []]}",
         "the prompt's last token"},
        {"{\"id\": \"trace-1\", \"drafts\": [[1], [], [], [], []], \"probabilities\": [[1]]}",
         "drafts.jsonl:1: \"probabilities\" must have 5 lists"},
        {"{\"id\": \"trace-1\", \"drafts\": [[1], [], [], [], []], "
         "\"probabilities\": [[1], [1], [], [], []]}",
         "probabilities[1]: must be a list of 0"},
        {"{\"id\": \"trace-1\", \"drafts\": [[1], [], [], [], []], "
         "\"recorded_probabilities\": [[-2.5], [], [], [], []]}",
         "is it a logarithm?"},
        {"{\"id\": \"trace-1\", \"drafts\": [[1], [], [], [], []], "
         "\"probabilities\": [[NaN], [], [], [], []]}",
         "value 0 is not a probability"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *message = job_refusal(&stage_with_drafts(cases[i][0])->job);
        assert_contains(message, cases[i][1]);
    }
}

Test(recorded, an_unlikely_draft_ends_the_proposal) {
    Job job = stage_with_drafts(
                  "{\"id\": \"trace-1\", \"drafts\": [[11, 12, 13], [], [13], [14, 15], []], "
                  "\"probabilities\": [[0.5, 0.4, 0.9], [], [0.1], [0.9, 0.8], []]}")
                  ->job;
    job.spec.draft_confidence = 0.5;
    for (job.engine.mode = MODE_REPLAY; job.engine.mode <= MODE_SCAN; job.engine.mode++) {
        const Record *record = job_record(&job);
        cr_assert_eq(rows_in(record, "rounds"), 3);
        cr_assert_arr_eq(ints_in(record, "rounds", "drafted"), ((int32_t[]){1, 0, 2}), 12);
    }
}

// Two drafts from every position: the tokens `offset` after the right ones. With the target's
// `logprobs`, q of each recorded token is so many times its p.
static const char *write_drafts(const TraceSet *traces, int offset, const float *logprobs,
                                double times) {
    Text file = {0};
    for (const Trace *trace = traces->items; trace < traces->items + traces->count; trace++) {
        Text drafts = {0}, q = {0};
        int outputs = trace->length - trace->prompt_length;
        for (int i = 0; i < outputs; i++) {
            const int32_t *output = trace->tokens + trace->prompt_length;
            text_printf(&drafts, "%s[%d, %d]", i ? ", " : "",
                        output[min_int(i + 1 + offset, outputs - 1)],
                        output[min_int(i + 2 + offset, outputs - 1)]);
            if (!logprobs) continue;
            text_printf(&q, "%s[%.9g, %.9g]", i ? ", " : "",
                        fmin(1, times * expf(logprobs[min_int(i + 1, outputs - 1)])),
                        fmin(1, times * expf(logprobs[min_int(i + 2, outputs - 1)])));
        }
        text_printf(&file, "{\"id\": \"%s\", \"drafts\": [%s]", trace->id, text_string(&drafts));
        if (logprobs) text_printf(&file, ", \"recorded_probabilities\": [%s]", text_string(&q));
        text_append(&file, "}\n");
        if (logprobs) logprobs += outputs;
        text_free(&drafts);
        text_free(&q);
    }
    return scratch_write("drafts.jsonl", keep_until_exit(text_take(&file)));
}

static double first_drafts_accepted(const Record *record) {
    double count = 0;
    for (size_t i = 0; i < rows_in(record, "rounds"); i++)
        count += ints_in(record, "rounds", "accepted")[i] > 0;
    return count / (double)rows_in(record, "rounds");
}

TestOnBothBackEnds(recorded, rejection_accepts_by_q_over_p_whatever_the_likeliest_draft) {
    Job job = stage_bundled(kind, 6, 100)->job;
    job.engine.temperature = 1;
    float *logprobs = NULL;
    Error err = {0};
    assert_ok(engine_score(&job, &logprobs, &err), err);
    keep_until_exit(logprobs);
    job.spec.drafter = DRAFTER_RECORDED;
    job.spec.acceptance = ACCEPTANCE_REJECTION;
    job.spec.drafts = write_drafts(job.traces, 5, logprobs, 1.01);
    cr_assert_eq(first_drafts_accepted(job_record(&job)), 1);
    job.spec.drafts = write_drafts(job.traces, 0, logprobs, 0.3);
    const Record *record = job_record(&job);
    cr_assert(fabs(first_drafts_accepted(record) - 0.3) < 0.07, "%g",
              first_drafts_accepted(record));
    job.engine.scheduler = SCHEDULER_MIXED;
    job.engine.batch_size = 4;
    job.engine.prefill_chunk = 40;
    cr_assert(same_rounds(record, job_record(&job)));
}

Test(recorded, drafts_that_are_off_by_one_position_are_noticed_with_no_target) {
    Job job = stage_bundled(DEVICE_CPU, 2, 40)->job;
    job.target = NULL;
    job.engine.mode = MODE_SCAN;
    job.spec.drafter = DRAFTER_RECORDED;
    for (int offset = -1; offset <= 1; offset++) {
        job.spec.drafts = write_drafts(job.traces, offset, NULL, 0);
        cr_assert_eq(json_int_or(job_record(&job)->facts, "drafts_offset", 0), offset);
    }
}

Test(recorded, a_stated_cost_joins_the_step_and_the_clock) {
    Job job = stage_with_drafts("{\"id\": \"trace-1\", \"drafts\": [[11], [], [13], [], []]}")->job;
    job.spec.draft_cost_us = 4e8;
    job.spec.draft_token_cost_us = 2e8; // three drafts, so 1,000 s a round
    const Record *record = job_record(&job);
    cr_assert_eq(rows_in(record, "rounds"), 3);
    cr_assert_eq(round(sum_in(record, "steps", "draft_us") / 1e9), 3);
    cr_assert_eq(round(sum_in(record, "steps", "total_us") / 1e9), 3);
    cr_assert_eq(round(sum_in(record, "traces", "finish_s") / 1e3), 3);

    job.engine.steady_steps = 4;
    assert_contains(job_refusal(&job), "use acceptance = scripted");
    job.spec.acceptance = ACCEPTANCE_SCRIPTED;
    job.spec.accept_rates = (Rates){1, {1}};
    job.engine.batch_size = 1;
    cr_assert_eq(sum_in(job_record(&job), "rounds", "accepted"), 4 * 3);
}

Test(script, rates_are_shares_of_all_rounds_and_go_on_by_their_last_ratio) {
    enum { ROUNDS = 40000 };
    const double expected[] = {0.8, 0.4, 0.2, 0.1};
    int reached[COUNT_OF(expected)] = {0};
    for (int position = 0; position < ROUNDS; position++) {
        int accepted = scripted_outcome(&(SpecOptions){.accept_rates = {2, {0.8, 0.4}}},
                                        &(Sequence){.key = 7, .position = position});
        for (int i = 0; i < min_int(accepted, COUNT_OF(expected)); i++) reached[i]++;
    }
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        cr_assert(fabs((double)reached[i] / ROUNDS - expected[i]) < 0.01, "draft %zu", i + 1);
    }
}
