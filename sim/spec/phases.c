#include "sim/spec/phases.h"

#include "sim/spec/logits.h"
#include "sim/spec/tasks/queue.h"

static void queue_task(const PhaseWork *work, RoundTask task, PassKind pass, int step) {
    RoundArgs args = *work->tasks;
    args.count = task < TASK_VERIFY_ROWS ? work->rows.span_count : work->rows.count;
    args.task = task;
    args.pass = pass;
    args.step = step;
    args.rows = work->rows;
    queue_round_task(work->pipeline->device, &args);
}

// What may follow the builder of a drafter's rows.
static void queue_row_hooks(const PhaseWork *work, PassKind pass, int step) {
    if (work->tasks->row_faults) queue_task(work, TASK_SPOIL_ROWS, pass, step);
    if (work->tasks->sites) queue_task(work, TASK_NOTE_SITES, pass, step);
}

typedef struct {
    Drafting drafting;
    const PhaseWork *work;
} RoundDrafting;

static void sample_drafts(const PhaseWork *work, int step, const DraftLogits *logits) {
    const Sampler *sampler = &work->pipeline->sampler;
    const RoundChoices *choices = &sampler->choices;
    float *q = choices->draft + (size_t)(step - 1) * choices->draft_stride * choices->vocabulary;
    op_distribution(sampler->device,
                    &(DistributionArgs){.logits = logits->values,
                                        .sampling = choices->sampling,
                                        .probabilities = logits->token_of ? sampler->unmapped : q,
                                        .rows = logits->rows,
                                        .vocabulary = logits->vocabulary});
    if (logits->token_of) { // nothing ever writes q of the other tokens, which stays 0
        queue_drafter_task(sampler->device,
                           &(DrafterTaskArgs){.task = DRAFTER_TASK_SPREAD,
                                              .count = logits->rows * logits->vocabulary,
                                              .width = logits->vocabulary,
                                              .output_width = choices->vocabulary,
                                              .input = sampler->unmapped,
                                              .source = logits->token_of,
                                              .output = q});
    }
    queue_task(work, TASK_DRAFT_DRAW, PASS_DRAFT, step);
    sampler_queue_draw(sampler, logits->rows, choices->draft, choices->target);
}

static void pick_drafts(Drafting *drafting, int step, const DraftLogits *logits) {
    const PhaseWork *work = ((RoundDrafting *)drafting)->work;
    Device *device = work->pipeline->device;
    const RoundRule *rule = &work->tasks->rule;
    const RoundChoices *choices = &work->tasks->choices;

    check_draft_logits(device, logits, &work->pipeline->device_exchange->live_requests);
    if (drafting->confidence || !rule->sampled_drafts) {
        queue_likeliest_drafts(device, logits, choices->picked, drafting->confidence);
    }
    if (rule->sampled_drafts) sample_drafts(work, step, logits);
    queue_task(work, TASK_DRAFT_STEP, PASS_DRAFT, step);
}

// Taking the draft has built the rows, and each follows the row of the same index.
static Pass next_draft_pass(Drafting *drafting, int step) {
    const PhaseWork *work = ((RoundDrafting *)drafting)->work;
    queue_row_hooks(work, PASS_DRAFT, step);
    Pass pass = {.rows = work->rows,
                 .experts_touched = &work->pipeline->device_exchange->drafting_experts};
    pass.rows.source = NULL;
    return pass;
}

static Pass block_pass(Drafting *drafting) {
    queue_task(((RoundDrafting *)drafting)->work, TASK_BLOCK_ROWS, PASS_DRAFT, 0);
    return next_draft_pass(drafting, 0);
}

static void queue_draft(const PhaseWork *work) {
    const Pipeline *pipeline = work->pipeline;
    const RoundChoices *choices = &work->tasks->choices;
    int requests = work->rows.span_count;
    RoundDrafting round = {.drafting = {.length = work->draft_length,
                                        .count = requests,
                                        .kept = work->tasks->state_owner,
                                        .previous = choices->previous,
                                        .confidence = work->tasks->rule.draft_confidence > 0
                                                          ? choices->confidence
                                                          : NULL,
                                        .logits = pipeline->sampler.logits,
                                        .logit_rows = requests * work->draft_length,
                                        .row_step = 1,
                                        .pick = pick_drafts,
                                        .next_pass = next_draft_pass,
                                        .block_pass = block_pass},
                           .work = work};
    queue_task(work, TASK_BEGIN_DRAFT, PASS_DRAFT, 0);
    pipeline->drafter->type->propose(pipeline->drafter, &round.drafting);
}

static void queue_verify(const PhaseWork *work) {
    const Pipeline *pipeline = work->pipeline;
    const Target *target = &pipeline->target;
    queue_task(work, TASK_VERIFY_ROWS, PASS_VERIFY, 0);
    if (work->prefill && work->prefill->rows.count) {
        prefill_queue_target(work->prefill);
        return;
    }
    target_queue(target, &work->rows, 0, &pipeline->device_exchange->target_experts);
    target_queue_logits(target, target->forward.normed, work->rows.count, work->rows.live,
                        pipeline->sampler.logits);
}

static void sample_target(const PhaseWork *work) {
    const Sampler *sampler = &work->pipeline->sampler;
    int rows = work->rows.count + (work->prefill ? work->prefill->ended : 0);
    if (sampler->greedy) {
        sampler_queue_argmax(sampler, rows);
        return;
    }
    sampler_queue_distribution(sampler, rows);
    queue_task(work, TASK_TARGET_DRAWS, PASS_VERIFY, 0);
    sampler_queue_draw(sampler, rows, sampler->choices.target, sampler->choices.draft);
}

// A replay samples as a live run does, to cost the same, and then takes the trace's word.
static void queue_accept(const PhaseWork *work) {
    Judge judge = work->tasks->rule.judge;
    if (!work->pipeline->target.saved) sample_target(work);
    if (judge == JUDGE_TYPICAL || judge == JUDGE_RELAXED) {
        sampler_queue_stats(&work->pipeline->sampler, work->rows.count);
    }
    queue_task(work, TASK_ACCEPT, PASS_VERIFY, 0);
}

static void queue_catch_up(const PhaseWork *work) {
    queue_task(work, TASK_CATCH_UP_ROWS, PASS_CATCH_UP, 0);
    queue_row_hooks(work, PASS_CATCH_UP, 0);
    queue_observe(work->pipeline, &work->rows);
}

static const struct {
    const char *name;
    void (*queue)(const PhaseWork *work);
} phases[PHASE_COUNT] = {
    [PHASE_DRAFT] = {"draft", queue_draft},
    [PHASE_VERIFY] = {"verify", queue_verify},
    [PHASE_ACCEPT] = {"accept", queue_accept},
    [PHASE_CATCH_UP] = {"catch_up", queue_catch_up},
};

const char *phase_name(Phase phase) {
    return phases[phase].name;
}

void phase_queue(Phase phase, const PhaseWork *work) {
    phases[phase].queue(work);
}
