#include "tests/support/draft_folders.h"
#include "tests/support/jobs.h"

#include <math.h>

static Stage *live_stage(DeviceKind kind, int traces, int tokens) {
    Stage *stage = stage_bundled(kind, traces, tokens);
    stage->job.engine.mode = MODE_LIVE;
    stage->job.draft_model = &stage->model;
    return stage;
}

static bool same_text(const Record *a, const Record *b) {
    size_t count = rows_in(a, "tokens");
    return count > 0 && count == rows_in(b, "tokens") &&
           memcmp(ints_in(a, "tokens", "token"), ints_in(b, "tokens", "token"),
                  count * sizeof(int32_t)) == 0;
}

static const Record *plain_decoding(Job job) {
    job.spec.draft_length = 0;
    return job_record(&job);
}

// Makes the live run's text the traces' own.
static void adopt_text(Stage *stage, const Record *live) {
    const int32_t *token = ints_in(live, "tokens", "token");
    for (size_t i = 0; i < stage->traces.count; i++) {
        Trace *trace = &stage->traces.items[i];
        int count = ints_in(live, "traces", "output_tokens")[i];
        memcpy(trace->tokens + trace->prompt_length, token, count * sizeof *token);
        trace->length = trace->prompt_length + count;
        token += count;
    }
}

TestOnBothBackEnds(live, greedy_text_is_plain_decoding_s_for_every_drafter_and_padding) {
    Job job = live_stage(kind, 1, 12)->job;
    job.engine.temperature = 0;
    job.spec.drafts =
        scratch_write("drafts.jsonl", "{\"id\": \"code-000\", \"drafts\": "
                                      "[[5, 6], [7], [], [], [8, 9, 10], [], [], [], [], [], []]}");
    const Record *plain = plain_decoding(job);
    cr_assert_eq(sum_in(plain, "traces", "argmax_tokens"), 12);
    for (job.spec.drafter = 0; drafter_name(job.spec.drafter); job.spec.drafter++) {
        job.draft_model = draft_folder_for(job.target, job.spec.drafter);
        for (job.spec.padding = 0; padding_name(job.spec.padding); job.spec.padding++) {
            cr_assert(same_text(plain, job_record(&job)), "%s, %s", drafter_name(job.spec.drafter),
                      padding_name(job.spec.padding));
        }
    }
}

TestOnBothBackEnds(live, sampled_text_depends_on_the_seed_alone_and_replays_to_the_same_rounds) {
    Stage *stage = live_stage(kind, 3, 20);
    Job job = stage->job;
    const Record *live = job_record(&job);
    job.engine.batch_size = 1;
    cr_assert(same_text(live, plain_decoding(job)));
    job.engine.seed = 1;
    cr_assert_not(same_text(live, job_record(&job)));
    adopt_text(stage, live);
    job.engine.mode = MODE_REPLAY;
    cr_assert(same_rounds(live, job_record(&job)));
}

TestOnBothBackEnds(live, a_model_that_drafts_for_itself_is_accepted_up_to_the_last_round) {
    Job job = live_stage(kind, 2, 15)->job;
    job.spec.drafter = DRAFTER_DRAFT_MODEL;
    for (AcceptanceKind rule = ACCEPTANCE_EXACT; rule <= ACCEPTANCE_BLOCK; rule++) {
        job.spec.acceptance = rule;
        job.engine.temperature = rule == ACCEPTANCE_EXACT ? 0 : 0.7;
        const Record *record = job_record(&job);
        cr_assert_eq(rows_in(record, "rounds"), 8);
        cr_assert_arr_eq(ints_in(record, "rounds", "accepted"),
                         ((int32_t[]){3, 3, 3, 3, 3, 3, 2, 2}), 32);
    }
}

Test(live, an_end_token_ends_the_request_even_among_accepted_drafts) {
    Stage *stage = live_stage(DEVICE_CPU, 1, 12);
    Job job = stage->job;
    job.spec.drafter = DRAFTER_DRAFT_MODEL;
    job.engine.temperature = 0;
    const int32_t *text = ints_in(job_record(&job), "tokens", "token");
    cr_assert(text[2] != text[0] && text[2] != text[1]);
    stage->model.config.end_tokens[0] = text[2];
    job.engine.stop_at_end_token = true;
    const Record *record = job_record(&job);
    cr_assert_eq(rows_in(record, "tokens"), 3);
    cr_assert_eq(sum_in(record, "traces", "num_accepted_tokens"), 2);
    cr_assert_eq(sum_in(record, "traces", "scored_tokens"), 3);
}

Test(live, a_draft_model_s_shorter_context_ends_the_request) {
    Stage *stage = live_stage(DEVICE_CPU, 1, 2), *second = stage_bundled(DEVICE_CPU, 1, 2);
    second->model.config.context = stage->traces.items[0].prompt_length + 5;
    stage->job.draft_model = &second->model;
    stage->job.spec.drafter = DRAFTER_DRAFT_MODEL;
    stage->job.engine.max_new_tokens = 9;
    cr_assert_eq(rows_in(job_record(&stage->job), "tokens"), 5);
}

// This rule lets every draft pass. The first is right, and ends the text.
Test(live, drafts_after_an_end_token_are_not_counted_as_lenient) {
    Stage *stage = live_stage(DEVICE_CPU, 1, 12);
    Job job = stage->job;
    job.engine.temperature = 0;
    job.spec.drafter = DRAFTER_RECORDED;
    job.spec.acceptance = ACCEPTANCE_RELAXED;
    job.spec.relaxed_top_k = INT32_MAX;
    job.spec.relaxed_delta = 1;
    const int32_t *text = ints_in(plain_decoding(job), "tokens", "token");
    cr_assert_neq(text[0], text[1]);
    char line[128];
    snprintf(
        line, sizeof line,
        "{\"id\": \"code-000\", \"drafts\": [[%d, 5, 5], [], [], [], [], [], [], [], [], [], []]}",
        text[1]);
    job.spec.drafts = scratch_write("drafts.jsonl", line);
    cr_assert_gt(sum_in(job_record(&job), "rounds", "lenient"), 0);
    stage->model.config.end_tokens[0] = text[1];
    job.engine.stop_at_end_token = true;
    const Record *record = job_record(&job);
    cr_assert_eq(sum_in(record, "rounds", "accepted"), 1);
    cr_assert_eq(sum_in(record, "rounds", "lenient"), 0);
}

TestOnBothBackEnds(live, lossy_rules_accept_what_the_exact_rule_would_not) {
    Job job = live_stage(kind, 4, 24)->job;
    const Record *exact = job_record(&job);
    cr_assert_eq(sum_in(exact, "rounds", "lenient"), 0);
    for (job.spec.acceptance = ACCEPTANCE_TYPICAL; job.spec.acceptance <= ACCEPTANCE_RELAXED;
         job.spec.acceptance++) {
        const Record *lossy = job_record(&job);
        cr_assert_gt(sum_in(lossy, "rounds", "lenient"), 0);
        cr_assert_gt(acceptance_length_in(lossy), acceptance_length_in(exact));
    }
    job.spec.acceptance = ACCEPTANCE_RELAXED;
    job.spec.relaxed_top_k = 1;
    job.engine.temperature = 0;
    cr_assert(same_text(job_record(&job), plain_decoding(job)), "the top 1 is the exact rule");
}

// The rule lets every draft pass, and all are wrong but for the one that ends the thinking.
TestOnBothBackEnds(live, relaxing_can_keep_to_the_thinking) {
    enum { START = 2000, END = 2001, WRONG = 2002, PROMPT = 3, OUTPUT = 6 };
    Stage *stage = stage_open(kind, BUNDLED_MODEL, (ModelOptions){0});
    const int32_t prompts[][PROMPT + OUTPUT] = {{0, 7, 8}, {0, START, 8}, {0, START, END}};
    Text drafts = {0};
    for (size_t i = 0; i < COUNT_OF(prompts); i++) {
        text_printf(&drafts, "{\"id\": \"%s\", \"drafts\": [[%d, %d, %d], [], [], [%d], []]}\n",
                    stage_add_trace(stage, prompts[i], PROMPT, PROMPT + OUTPUT)->id, WRONG, END,
                    WRONG, WRONG);
    }
    Job job = stage->job;
    job.engine.mode = MODE_LIVE;
    job.engine.temperature = 0;
    job.spec = (SpecOptions){.draft_length = 3,
                             .drafter = DRAFTER_RECORDED,
                             .drafts = scratch_write("drafts.jsonl", drafts.data),
                             .acceptance = ACCEPTANCE_RELAXED,
                             .relaxed_top_k = INT32_MAX,
                             .relaxed_delta = 1,
                             .think_start = START,
                             .think_end = END};
    text_free(&drafts);
    cr_assert_arr_eq(ints_in(job_record(&job), "traces", "num_accepted_tokens"),
                     ((int32_t[]){3, 3, 3}), 12);
    job.spec.relaxed_thinking_only = true;
    const Record *record = job_record(&job);
    cr_assert_arr_eq(ints_in(record, "traces", "num_accepted_tokens"), ((int32_t[]){0, 2, 0}), 12);
    cr_assert_arr_eq(ints_in(record, "traces", "num_draft_tokens"), ((int32_t[]){4, 4, 4}), 12);
}
