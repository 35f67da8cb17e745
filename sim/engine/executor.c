#include "sim/engine/executor.h"

#include "base/memory.h"
#include "sim/spec/prefill.h"
#include "sim/spec/round.h"
#include "sim/spec/rules.h"

#include <string.h>

struct Executor {
    Pool pool;
    BlockTable table;
    Pipeline pipeline;
    Rounds rounds;
    bool measures_fit;
};

// With no device, it only counts.
static void allocate_all(Executor *executor, const ExecutorSetup *setup, Device *device) {
    const Job *job = setup->job;
    const EngineOptions *engine = &job->engine;
    const ModelConfig *config = &job->target->config;
    bool stops = engine->stop_at_end_token && !engine->steady_steps;
    *executor = (Executor){.pool = {.device = device},
                           .pipeline = {.device = device,
                                        .drafter = setup->drafter,
                                        .live = engine->mode == MODE_LIVE,
                                        .ends = stops ? config : NULL}};
    Pool *pool = &executor->pool;
    Pipeline *pipeline = &executor->pipeline;
    RoundLayout layout = {.query_len = engine->query_len,
                          .bucketed = engine->cuda_graph,
                          .widest = job->spec.draft_length + 1,
                          .context = setup->pages.pages_per_request * setup->pages.page_size};
    int requests = layout_requests(&layout, setup->pages.request_slots);
    int round_rows = requests * layout.widest;
    ForwardSetup shape = {.rows = max_int(round_rows, setup->prefill_chunk),
                          .spans = requests,
                          .decode_rows = round_rows,
                          .context = layout.context,
                          .planner = engine->planner,
                          .decode_kernel = engine->decode_kernel};
    bool sampled_drafts = rule_for(&job->spec, pipeline->live).sampled_drafts;
    block_table_allocate(&executor->table, pool, setup->pages);
    target_allocate(&pipeline->target, pool, job->target, setup->saved,
                    drafter_needs(setup->drafter).taps, &executor->table, shape);
    drafter_allocate(setup->drafter, pool,
                     &(DraftRoom){shape, &executor->table, setup->pages.request_slots});
    sampler_allocate(&pipeline->sampler, pool, requests, round_rows, config->head_rows,
                     setup->greedy, sampled_drafts ? job->spec.draft_length : 0);
    pipeline->exchange = pool_allocate_staging(pool, exchange_bytes(requests));
    pipeline->device_exchange = pool_allocate(pool, exchange_bytes(requests));
    rounds_allocate(&executor->rounds, pool, pipeline, &job->spec, layout, engine->keep_drafts);
}

ExecutorBytes executor_bytes(const ExecutorSetup *setup) {
    ExecutorSetup uncached = *setup;
    uncached.pages.pages = 0;
    Executor sized;
    allocate_all(&sized, &uncached, NULL);
    const Target *target = &sized.pipeline.target;
    size_t per_token = cache_token_bytes(&target->cache);
    if (setup->drafter) per_token += cache_token_bytes(&setup->drafter->network.cache);
    size_t scratch = forward_scratch_bytes(&target->forward);
    size_t drafter_scratch = drafter_scratch_bytes(setup->drafter);
    return (ExecutorBytes){
        sized.pool.bytes + (scratch > drafter_scratch ? scratch : drafter_scratch), per_token};
}

bool executor_open(Executor **result, const ExecutorSetup *setup, Error *err) {
    Device *device = setup->job->target->device;
    Executor *executor = *result = NEW(Executor, 1);
    allocate_all(executor, setup, device);
    if (!device_check(device, err)) return false;
    target_prepare(&executor->pipeline.target);
    return drafter_prepare(setup->drafter, &executor->pool, err) && device_check(device, err);
}

void executor_close(Executor *executor) {
    if (!executor) return;
    Device *device = executor->pipeline.device;
    device_wait(device);
    launcher_free(&executor->rounds.launcher);
    pool_release(&executor->pool);
    device_release_scratch(device);
    free(executor);
}

void executor_stop_graphs(Executor *executor) {
    executor->rounds.launcher.graphs = false;
}

void executor_measure_fit(Executor *executor, bool measures) {
    executor->measures_fit = measures;
}

// Faults make a drafter see slots that it never wrote. They must not hold another's entries, and
// clearing them stays out of the step's time.
static void take_pages(Executor *executor, const StepPlan *plan) {
    Device *device = executor->pipeline.device;
    const Drafter *drafter = executor->pipeline.drafter;
    for (const PageGrant *grant = plan->grants; grant < plan->grants + plan->grant_count; grant++) {
        const Sequence *sequence = grant->sequence;
        memcpy(block_table_row(&executor->table, sequence->request_slot) + grant->first,
               sequence->pages + grant->first,
               (sequence->page_count - grant->first) * sizeof(int32_t));
        block_table_upload(&executor->table, device, sequence->request_slot, 1);
        if (!drafter_is_network(drafter)) continue;
        cache_clear(&drafter->network.cache, device, sequence->request_slot, grant->first_empty,
                    sequence->page_count - grant->first_empty);
    }
    if (plan->grant_count) device_wait(device);
}

void executor_run(Executor *executor, const StepPlan *plan, StepResult *result) {
    Pipeline *pipeline = &executor->pipeline;
    Rounds *rounds = &executor->rounds;
    *result = (StepResult){.rounds = pipeline->exchange->requests, .sites = rounds->sites};
    take_pages(executor, plan);
    const StepBatch *batch = &plan->batch;
    if (batch->decode_count) {
        round_run(rounds, batch, &result->row);
        if (executor->measures_fit) round_measure_fit(rounds, batch);
    } else {
        prefill_run(pipeline, batch->chunks, batch->chunk_count, &result->row);
        if (executor->measures_fit)
            prefill_measure_fit(pipeline, batch->chunks, batch->chunk_count, 0);
    }
    result->row.start_s = plan->start_s;
    profile_flush(pipeline->device);
}
