#include "sim/spec/sampler.h"

void sampler_allocate(Sampler *sampler, Pool *pool, int requests, int rows, int vocabulary,
                      bool greedy, int sampled_drafts) {
    size_t values = (size_t)rows * vocabulary;
    size_t draft_values = (size_t)requests * sampled_drafts * vocabulary;
    *sampler = (Sampler){
        .device = pool->device,
        .greedy = greedy && !sampled_drafts,
        .logits = POOL_NEW(pool, float, values),
        .unmapped = POOL_NEW(pool, float, sampled_drafts ? (size_t)requests *vocabulary : 0),
        .sampling = STAGING_NEW(pool, Sampling, rows),
        .draws = STAGING_NEW(pool, Draw, rows),
        .tokens = STAGING_NEW(pool, int32_t, rows),
        .stats = STAGING_NEW(pool, TokenStats, rows)};
    sampler->choices = (RoundChoices){
        .sampling = POOL_NEW(pool, Sampling, rows),
        .judged = POOL_NEW(pool, int32_t, rows),
        .picked = POOL_NEW(pool, int32_t, rows),
        .previous = POOL_NEW(pool, int32_t, requests),
        .confidence = POOL_NEW(pool, float, rows),
        .mass = POOL_NEW(pool, float, rows),
        .draws = POOL_NEW(pool, Draw, rows),
        .stats = POOL_NEW(pool, TokenStats, rows),
        .target = POOL_NEW(pool, float, sampler->greedy ? 0 : values),
        .draft = POOL_NEW(pool, float, draft_values),
        .draft_stride = requests,
        .vocabulary = vocabulary,
    };
}

void sampler_queue_distribution(const Sampler *sampler, int rows) {
    const RoundChoices *choices = &sampler->choices;
    op_distribution(sampler->device, &(DistributionArgs){.logits = sampler->logits,
                                                         .sampling = choices->sampling,
                                                         .probabilities = choices->target,
                                                         .rows = rows,
                                                         .vocabulary = choices->vocabulary});
}

void sampler_queue_draw(const Sampler *sampler, int rows, const float *kept, const float *removed) {
    const RoundChoices *choices = &sampler->choices;
    op_draw(sampler->device, &(DrawArgs){.kept = kept,
                                         .removed = removed,
                                         .draws = choices->draws,
                                         .token = choices->picked,
                                         .mass = choices->mass,
                                         .count = rows,
                                         .vocabulary = choices->vocabulary});
}

void sampler_queue_argmax(const Sampler *sampler, int rows) {
    op_argmax(sampler->device, &(ArgmaxArgs){.logits = sampler->logits,
                                             .token = sampler->choices.picked,
                                             .rows = rows,
                                             .vocabulary = sampler->choices.vocabulary});
}

void sampler_queue_stats(const Sampler *sampler, int rows) {
    const RoundChoices *choices = &sampler->choices;
    op_token_stats(sampler->device, &(TokenStatsArgs){.logits = sampler->logits,
                                                      .token = choices->judged,
                                                      .sampling = choices->sampling,
                                                      .stats = choices->stats,
                                                      .rows = rows,
                                                      .vocabulary = choices->vocabulary});
}

void sampler_probe(const Sampler *sampler, int rows) {
    Device *device = sampler->device;
    device_upload(device, sampler->choices.judged, sampler->tokens, rows * sizeof(int32_t));
    sampler_queue_stats(sampler, rows);
    device_download(device, sampler->stats, sampler->choices.stats, rows * sizeof(TokenStats));
    device_wait(device);
}
