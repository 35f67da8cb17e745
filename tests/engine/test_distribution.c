// Whether a rule keeps the target's distribution, on a model whose every text can be listed.
#include "base/memory.h"
#include "tests/support/draft_folders.h"
#include "tests/support/jobs.h"
#include "tests/support/models.h"

#include <gsl/gsl_cdf.h>
#include <math.h>

enum { VOCABULARY = 3, OUTPUT = 4, TEXTS = 81, SAMPLES = 2500, PROMPT = 2 };

static Stage *tiny_stage(DeviceKind kind, int traces) {
    const char *model = scratch_model(
        "\"vocab_size\": 3, \"hidden_size\": 16, \"num_hidden_layers\": 1, \"q_lora_rank\": 8,"
        " \"kv_lora_rank\": 8, \"qk_nope_head_dim\": 8, \"qk_rope_head_dim\": 8, \"v_head_dim\": 8,"
        " \"num_attention_heads\": 1, \"num_key_value_heads\": 1, \"intermediate_size\": 16,"
        " \"moe_intermediate_size\": 8, \"eos_token_id\": 0",
        (GeneratedModel){0});
    Stage *stage = stage_open(kind, model, (ModelOptions){0});
    for (int i = 0; i < traces; i++) {
        int32_t tokens[PROMPT + OUTPUT] = {1, 2};
        for (int t = 0, rest = i; t < OUTPUT; t++, rest /= VOCABULARY)
            tokens[PROMPT + t] = rest % VOCABULARY;
        stage_add_trace(stage, tokens, PROMPT, PROMPT + OUTPUT)->temperature = 1;
    }
    stage->job.engine.batch_size = 64;
    stage->job.engine.page_size = 16;
    stage->job.spec.draft_length = 2;
    return stage;
}

// The first traces are every text once, so their scores are the true distribution.
static double p_value(const Stage *stage, const Record *live) {
    TraceSet all_texts = stage->traces;
    all_texts.count = TEXTS;
    Job job = stage->job;
    job.traces = &all_texts;
    float *logprobs = NULL;
    Error err = {0};
    assert_ok(engine_score(&job, &logprobs, &err), err);
    double observed[TEXTS] = {0}, chi_square = 0, rare_observed = 0, rare_expected = 0;
    const int32_t *tokens = ints_in(live, "tokens", "token");
    for (int i = 0; i < SAMPLES; i++) {
        int text = 0;
        for (int t = OUTPUT - 1; t >= 0; t--) text = text * VOCABULARY + tokens[i * OUTPUT + t];
        observed[text]++;
    }
    int cells = 0;
    for (int text = 0; text < TEXTS; text++) {
        double expected = SAMPLES;
        for (int t = 0; t < OUTPUT; t++) expected *= expf(logprobs[text * OUTPUT + t]);
        rare_observed += observed[text];
        rare_expected += expected;
        if (rare_expected < 5) continue; // pooled with the next
        chi_square += pow(rare_observed - rare_expected, 2) / rare_expected;
        rare_observed = rare_expected = 0;
        cells++;
    }
    free(logprobs);
    cr_assert_gt(cells, 20);
    return gsl_cdf_chisq_Q(chi_square, cells - 1);
}

static const Record *live_run(const Stage *stage, AcceptanceKind rule) {
    Job job = stage->job;
    job.engine.mode = MODE_LIVE;
    job.spec.acceptance = rule;
    return job_record(&job);
}

TestOnBothBackEnds(distribution, lossless_rules_keep_it_and_typical_does_not) {
    Stage *stage = tiny_stage(kind, SAMPLES);
    double lengths[ACCEPTANCE_TYPICAL + 1];
    for (AcceptanceKind rule = ACCEPTANCE_EXACT; rule <= ACCEPTANCE_TYPICAL; rule++) {
        const Record *live = live_run(stage, rule);
        double p = p_value(stage, live);
        lengths[rule] = acceptance_length_in(live);
        cr_assert(rule == ACCEPTANCE_TYPICAL ? p < 1e-9 : p > 0.005, "%s: p = %g",
                  acceptance_name(rule), p);
        cr_assert(lengths[rule] > 1.1 && (lengths[rule] < 2.9 || rule == ACCEPTANCE_TYPICAL),
                  "%s: %g", acceptance_name(rule), lengths[rule]);
    }
    cr_assert_gt(lengths[ACCEPTANCE_BLOCK], lengths[ACCEPTANCE_REJECTION]);
}

// q is 0 outside a reduced vocabulary, and DSpark's depends on the draft that was drawn before.
TestOnBothBackEnds(distribution, sampled_drafts_of_eagle3_and_blocks_keep_it) {
    Stage *stage = tiny_stage(kind, SAMPLES);
    for (DrafterKind drafter = DRAFTER_EAGLE3; drafter <= DRAFTER_DSPARK; drafter++) {
        Stage drafting = *stage;
        drafting.job.spec.drafter = drafter;
        drafting.job.draft_model = draft_folder_for(&stage->model, drafter);
        const Record *live = live_run(&drafting, ACCEPTANCE_REJECTION);
        double p = p_value(stage, live), length = acceptance_length_in(live);
        cr_assert(p > 0.002 && length > 1.1 && length < 2.9, "%s: p = %g, length %g",
                  drafter_name(drafter), p, length);
    }
}

Test(distribution, stopping_on_low_confidence_keeps_it) {
    Stage *stage = tiny_stage(DEVICE_CPU, SAMPLES);
    stage->job.spec.draft_confidence = 0.5;
    for (AcceptanceKind rule = ACCEPTANCE_REJECTION; rule <= ACCEPTANCE_BLOCK; rule++) {
        const Record *live = live_run(stage, rule);
        double drafted = sum_in(live, "rounds", "drafted") / (double)rows_in(live, "rounds");
        cr_assert(drafted > 0.2 && drafted < 1.8, "%g drafts a round", drafted);
        cr_assert(p_value(stage, live) > 0.005, "%s", acceptance_name(rule));
    }
}

// Of the first round of each trace, so that the samples are independent.
static void first_round_moments(const Record *record, double *mean, double *variance) {
    double sum = 0, squares = 0;
    const int32_t *accepted = ints_in(record, "rounds", "accepted");
    const int32_t *position = ints_in(record, "rounds", "position");
    for (size_t i = 0, rounds = rows_in(record, "rounds"); i < rounds; i++) {
        if (position[i] != PROMPT) continue;
        sum += accepted[i];
        squares += accepted[i] * accepted[i];
    }
    *mean = sum / SAMPLES;
    *variance = (squares / SAMPLES - *mean * *mean) / SAMPLES;
}

TestOnBothBackEnds(distribution, replayed_rejection_accepts_as_much_as_live) {
    Stage *stage = tiny_stage(kind, SAMPLES);
    stage->job.engine.temperature = 0.7;
    stage->job.engine.top_k = 2;
    const Record *live = live_run(stage, ACCEPTANCE_REJECTION);
    const int32_t *tokens = ints_in(live_run(stage, ACCEPTANCE_EXACT), "tokens", "token");
    for (int i = 0; i < SAMPLES; i++) {
        memcpy(stage->traces.items[i].tokens + PROMPT, tokens + i * OUTPUT,
               OUTPUT * sizeof *tokens);
    }
    stage->job.engine.seed = 1;
    double means[3], variances[3];
    first_round_moments(live, &means[0], &variances[0]);
    first_round_moments(job_record(&stage->job), &means[1], &variances[1]);
    stage->job.spec.acceptance = ACCEPTANCE_REJECTION;
    first_round_moments(job_record(&stage->job), &means[2], &variances[2]);
    double margin = 3 * sqrt(variances[0] + variances[2]);
    cr_assert(fabs(means[2] - means[0]) < margin, "replayed %g, live %g", means[2], means[0]);
    cr_assert(fabs(means[1] - means[0]) > margin, "argmax drafts (%g) would pass too", means[1]);
}
