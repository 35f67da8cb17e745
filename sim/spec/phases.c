#include "sim/spec/phases.h"

#include "sim/spec/faults.h"
#include "sim/spec/tasks/queue.h"

static void queue_task(const Speculator *speculator, RoundTask task, PassKind pass, int step,
                       const Rows *rows) {
    RoundArgs args = speculator->round;
    args.count = task == TASK_ACCEPT ? rows->span_count : rows->count;
    args.task = task;
    args.pass = pass;
    args.step = step;
    args.rows = *rows;
    queue_round_task(speculator->device, &args);
}

// What may follow the builder of a drafter's rows.
static void queue_row_hooks(const Speculator *speculator, PassKind pass, int step,
                            const Rows *rows) {
    if (speculator->round.row_faults) queue_task(speculator, TASK_SPOIL_ROWS, pass, step, rows);
    if (speculator->round.sites) queue_task(speculator, TASK_NOTE_SITES, pass, step, rows);
}

static void queue_argmax(const Speculator *speculator, int rows, bool with_confidence) {
    const RoundChoices *choices = &speculator->round.choices;
    op_argmax(speculator->device,
              &(ArgmaxArgs){.logits = speculator->logits,
                            .token = choices->picked,
                            .confidence = with_confidence ? choices->confidence : NULL,
                            .rows = rows,
                            .vocabulary = choices->vocabulary});
}

static void queue_distribution(const Speculator *speculator, int rows, float *probabilities) {
    const RoundChoices *choices = &speculator->round.choices;
    op_distribution(speculator->device, &(DistributionArgs){.logits = speculator->logits,
                                                            .sampling = choices->sampling,
                                                            .probabilities = probabilities,
                                                            .rows = rows,
                                                            .vocabulary = choices->vocabulary});
}

static void queue_draw(const Speculator *speculator, int rows, const float *kept,
                       const float *removed) {
    const RoundChoices *choices = &speculator->round.choices;
    op_draw(speculator->device, &(DrawArgs){.kept = kept,
                                            .removed = removed,
                                            .draws = choices->draws,
                                            .token = choices->picked,
                                            .mass = choices->mass,
                                            .count = rows,
                                            .vocabulary = choices->vocabulary});
}

void queue_token_stats(const Speculator *speculator, int rows) {
    const RoundChoices *choices = &speculator->round.choices;
    op_token_stats(speculator->device, &(TokenStatsArgs){.logits = speculator->logits,
                                                         .token = choices->judged,
                                                         .sampling = choices->sampling,
                                                         .stats = choices->stats,
                                                         .rows = rows,
                                                         .vocabulary = choices->vocabulary});
}

void queue_target_distribution(const Speculator *speculator, int rows) {
    queue_distribution(speculator, rows, speculator->round.choices.target);
}

void queue_pick(const Speculator *speculator, int rows, const Rows *verify) {
    if (speculator->setup.greedy && !speculator->round.rule.sampled_drafts) {
        queue_argmax(speculator, rows, false);
        return;
    }
    queue_target_distribution(speculator, rows);
    if (verify) queue_task(speculator, TASK_TARGET_DRAWS, PASS_VERIFY, 0, verify);
    queue_draw(speculator, rows, speculator->round.choices.target, speculator->round.choices.draft);
}

void queue_target(const Speculator *speculator, const Rows *rows) {
    const Model *target = speculator->setup.target;
    Pass pass = {.rows = *rows, .experts_touched = &speculator->device_exchange->target_experts};
    if (!speculator->setup.drafter_only) {
        stack_forward(&speculator->forward, target, &speculator->cache, &pass);
    }
    forward_finish(&speculator->forward, &pass, target->final_gain);
}

static Pass drafter_pass(const Speculator *speculator, const Rows *rows) {
    return (Pass){.rows = *rows, .experts_touched = &speculator->device_exchange->drafter_experts};
}

void queue_observe(const Speculator *speculator, const Rows *rows) {
    const Network *network = &speculator->network;
    Pass pass = drafter_pass(speculator, rows);
    network->drafter->forward(
        network, &pass, faults_target_state(speculator->setup.spec.faults, &speculator->forward));
    forward_finish(&network->forward, &pass, NULL);
    op_copy_rows(speculator->device, &(CopyRowsArgs){.input = network->forward.residual,
                                                     .output = speculator->first_states,
                                                     .to = speculator->round.state_owner,
                                                     .rows = rows->count,
                                                     .width = network->forward.config->hidden});
}

static void queue_draft_pick(const Speculator *speculator, int step, const Rows *rows) {
    const RoundRule *rule = &speculator->round.rule;
    const RoundChoices *choices = &speculator->round.choices;
    bool gated = rule->draft_confidence > 0;
    if (gated || !rule->sampled_drafts) queue_argmax(speculator, rows->count, gated);
    if (!rule->sampled_drafts) return;
    size_t step_size = (size_t)choices->draft_stride * choices->vocabulary;
    queue_distribution(speculator, rows->count, choices->draft + (step - 1) * step_size);
    queue_task(speculator, TASK_DRAFT_DRAW, PASS_DRAFT, step, rows);
    queue_draw(speculator, rows->count, choices->draft, choices->target);
}

// K heads, and K - 1 passes: d1 comes from the state that the last catch-up saved.
static void queue_draft(const Speculator *speculator, const Rows *rows) {
    const Network *network = &speculator->network;
    const Forward *forward = &network->forward;
    const SpecOptions *spec = &speculator->setup.spec;
    queue_task(speculator, TASK_BEGIN_DRAFT, PASS_DRAFT, 0, rows);
    op_copy_rows(speculator->device, &(CopyRowsArgs){.input = speculator->first_states,
                                                     .output = forward->residual,
                                                     .from = speculator->round.state_owner,
                                                     .rows = rows->count,
                                                     .width = forward->config->hidden});
    Pass pass = drafter_pass(speculator, rows);
    for (int step = 1;; step++) {
        forward_finish(forward, &pass, network->final_gain);
        forward_logits(forward, network->head, forward->normed, rows->count, speculator->logits);
        queue_draft_pick(speculator, step, rows);
        queue_task(speculator, TASK_DRAFT_STEP, PASS_DRAFT, step, rows);
        if (step == spec->draft_length) break;
        queue_row_hooks(speculator, PASS_DRAFT, step, rows);
        pass = drafter_pass(speculator, rows);
        network->drafter->forward(network, &pass, faults_draft_state(spec->faults, forward));
    }
}

static void queue_verify(const Speculator *speculator, const Rows *rows) {
    const Forward *forward = &speculator->forward;
    queue_task(speculator, TASK_VERIFY_ROWS, PASS_VERIFY, 0, rows);
    queue_target(speculator, rows);
    if (speculator->setup.drafter_only) return;
    forward_logits(forward, &speculator->setup.target->head, forward->normed, rows->count,
                   speculator->logits);
}

// A replay samples as a live run does, to cost the same, and then takes the trace's word.
static void queue_accept(const Speculator *speculator, const Rows *rows) {
    Judge judge = speculator->round.rule.judge;
    if (!speculator->setup.drafter_only) queue_pick(speculator, rows->count, rows);
    if (judge == JUDGE_TYPICAL || judge == JUDGE_RELAXED)
        queue_token_stats(speculator, rows->count);
    queue_task(speculator, TASK_ACCEPT, PASS_VERIFY, 0, rows);
}

static void queue_catch_up(const Speculator *speculator, const Rows *rows) {
    queue_task(speculator, TASK_CATCH_UP_ROWS, PASS_CATCH_UP, 0, rows);
    queue_row_hooks(speculator, PASS_CATCH_UP, 0, rows);
    queue_observe(speculator, rows);
}

static const struct {
    const char *name;
    void (*queue)(const Speculator *speculator, const Rows *rows);
} phases[PHASE_COUNT] = {
    [PHASE_DRAFT] = {"draft", queue_draft},
    [PHASE_VERIFY] = {"verify", queue_verify},
    [PHASE_ACCEPT] = {"accept", queue_accept},
    [PHASE_CATCH_UP] = {"catch_up", queue_catch_up},
};

const char *phase_name(Phase phase) {
    return phases[phase].name;
}

void phase_queue(const Speculator *speculator, Phase phase, const Rows *rows) {
    phases[phase].queue(speculator, rows);
}
