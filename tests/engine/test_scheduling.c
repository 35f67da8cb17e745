// tests/data/scheduler has the steps that vLLM 0.35.0's Scheduler class took, without async
// scheduling, on random workloads with scripted acceptance. A step lists [request, first position,
// tokens]. SPECSIM_TEST_STEPS=FILE checks another recording.
#include "base/io/fields.h"
#include "base/io/reader.h"
#include "base/random.h"
#include "sim/spec/faults.h"
#include "tests/support/host_steps.h"
#include "tests/support/jobs.h"

#include <math.h>

TestSuite(scheduling, .timeout = 120);

static int int_at(const json_t *array, size_t index) {
    return (int)json_integer_value(json_array_get(array, index));
}

static void add_request(Stage *stage, const json_t *request) {
    IntList tokens = {0}, script = {0};
    Error err;
    assert_ok(field_ints(request, "prompt", &tokens, &err), err);
    int prompt_length = (int)tokens.count;
    assert_ok(field_ints(request, "output", &tokens, &err) &&
                  field_ints(request, "accepted_per_round", &script, &err),
              err);
    Trace *trace = stage_add_trace(stage, tokens.items, prompt_length, (int)tokens.count);
    trace->accepted_per_round = script.items;
    trace->round_count = (int)script.count;
    trace->arrival_s = json_real_or(request, "arrival_step", NAN);
    int_list_free(&tokens);
}

static Job job_of(Stage *stage, const json_t *recording) {
    const json_t *settings = json_object_get(recording, "settings"), *item;
    size_t index;
    traces_free(&stage->traces);
    json_array_foreach(json_object_get(recording, "requests"), index, item)
        add_request(stage, item);
    Job job = stage->job;
    job.draft_model = job.target;
    job.engine.scheduler = SCHEDULER_MIXED;
    job.engine.prefix_cache = json_is_true(json_object_get(settings, "prefix_cache"));
    job.engine.batch_size = (int)json_int_or(settings, "batch_size", 0);
    job.engine.prefill_chunk = (int)json_int_or(settings, "prefill_chunk", 0);
    job.engine.page_size = (int)json_int_or(settings, "page_size", 0);
    job.engine.cache_tokens = job.engine.page_size * (int)json_int_or(settings, "pages", 0);
    job.spec.acceptance = ACCEPTANCE_SCRIPTED;
    job.spec.draft_length = (int)json_int_or(settings, "draft_length", 0);
    while (!string_equals(drafter_name(job.spec.drafter), json_text_or(settings, "drafter", "")))
        cr_assert_lt(++job.spec.drafter, DRAFTER_KINDS);
    json_array_foreach(json_object_get(settings, "ranges"), index, item) {
        job.spec.by_batch.items[job.spec.by_batch.count++] =
            (BatchRange){int_at(item, 0), int_at(item, 1), int_at(item, 2)};
    }
    return job;
}

static json_t *step_of(const StepBatch *batch) {
    json_t *step = json_array();
    for (int i = 0; i < batch->decode_count; i++) {
        const Sequence *sequence = batch->decodes[i];
        json_array_append_new(step, json_pack("[iii]", sequence->request, sequence->position,
                                              1 + sequence->verified_drafts));
    }
    for (const Chunk *chunk = batch->chunks; chunk < batch->chunks + batch->chunk_count; chunk++) {
        json_array_append_new(step,
                              json_pack("[iii]", chunk->sequence->request,
                                        chunk->sequence->prefilled, chunk->count + chunk->padding));
    }
    return step;
}

static void check_plans(const Job *job, const json_t *recording) {
    const char *name = json_text_or(recording, "name", "");
    const json_t *expected = json_object_get(recording, "steps");
    const EngineOptions *engine = &job->engine;
    Workload workload;
    Scheduler scheduler;
    Error err;
    assert_ok(workload_build(&workload, job, &err), err);
    scheduler_open(&scheduler, job, &workload,
                   (PageGeometry){.request_slots = engine->batch_size,
                                  .page_size = engine->page_size,
                                  .pages = engine->cache_tokens / engine->page_size});
    RoundRequest *rounds = NEW(RoundRequest, engine->batch_size);
    size_t taken = 0;
    for (; scheduler_has_work(&scheduler); taken++) {
        const StepBatch *batch = &scheduler_schedule(&scheduler)->batch;
        json_t *step = step_of(batch);
        cr_assert(json_equal(step, json_array_get(expected, taken)), "%s: step %zu is %s", name,
                  taken, (char *)keep_until_exit(json_dumps(step, 0)));
        json_decref(step);
        StepResult result = scripted_step(job, batch, rounds);
        scheduler_update(&scheduler, &result);
    }
    cr_assert_eq(taken, json_array_size(expected), "%s", name);
    cr_assert_eq(scheduler.requests.counts.preemptions, json_int_or(recording, "preemptions", -1));
    cr_assert_eq(scheduler.requests.pages.free_count, scheduler.requests.pages.count);
    free(rounds);
    scheduler_close(&scheduler);
    workload_free(&workload);
}

// Arrivals follow the measured clock here, and prompt lookup verifies only what it finds.
static void check_run(const Job *job, const json_t *recording) {
    if (job->traces->items[job->traces->count - 1].arrival_s > 0 ||
        drafter_has(&job->spec, TRAIT_NGRAMS))
        return;
    const Record *record = job_record(job);
    const json_t *expected = json_object_get(recording, "steps"), *step;
    size_t index;
    cr_assert_eq(rows_in(record, "steps"), json_array_size(expected));
    json_array_foreach(expected, index, step) {
        int tokens = 0;
        for (size_t i = 0; i < json_array_size(step); i++)
            tokens += int_at(json_array_get(step, i), 2);
        cr_assert_eq(ints_in(record, "steps", "requests")[index], (int)json_array_size(step));
        cr_assert_eq(ints_in(record, "steps", "decode_rows")[index] +
                         ints_in(record, "steps", "prefill_rows")[index],
                     tokens);
    }
    cr_assert_eq(json_int_or(record->facts, "preemptions", -1),
                 json_int_or(recording, "preemptions", -2));
}

static void for_each_recording(const char *path, void (*check)(const Job *, const json_t *)) {
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    Reader reader;
    Error err;
    int count = 0;
    assert_ok(reader_open(&reader, path ? path : "tests/data/scheduler/vllm-steps.jsonl", &err),
              err);
    for (json_t *recording; reader_json(&reader, &recording, &err); count++) {
        Job job = job_of(stage, recording);
        check(&job, recording);
        json_decref(recording);
    }
    cr_assert(!reader.failed && count > 0);
    reader_close(&reader);
}

Test(scheduling, every_step_is_vllms) {
    for_each_recording(getenv("SPECSIM_TEST_STEPS"), check_plans);
}

Test(scheduling, the_model_runs_those_steps) {
    for_each_recording(NULL, check_run);
}

// The first 12 tokens of each prompt are the first trace's, and the cache holds two requests.
static Job crowded_job(DeviceKind kind) {
    Stage *stage = stage_bundled(kind, 6, 30);
    for (Trace *trace = stage->traces.items; trace < stage->traces.items + 6; trace++) {
        memmove(trace->tokens + 14, trace->tokens + trace->prompt_length - 6,
                (trace->length - trace->prompt_length + 6) * sizeof(int32_t));
        memmove(trace->tokens, stage->traces.items[0].tokens, 12 * sizeof(int32_t));
        trace->length += 20 - trace->prompt_length;
        trace->prompt_length = 20;
    }
    Job job = stage->job;
    job.engine.scheduler = SCHEDULER_MIXED;
    job.engine.prefix_cache = job.engine.keep_drafts = true;
    job.engine.page_size = 4;
    job.engine.prefill_chunk = 24;
    job.engine.cache_tokens = 100;
    return job;
}

static uint64_t hash_of_drafts(const Record *record) {
    return hash_bytes(ints_in(record, "drafts", "token"),
                      rows_in(record, "drafts") * sizeof(int32_t));
}

TestOnBothBackEnds(scheduling, each_of_its_faults_changes_drafts_and_not_the_target) {
    Job job = crowded_job(kind);
    const Record *correct = job_record(&job);
    cr_assert_gt(json_int_or(correct->facts, "preemptions", 0), 0);
    for (FaultId fault = 0; fault < FAULT_COUNT; fault++) {
        if (!fault_catalogue[fault].needs_mixed && !fault_catalogue[fault].needs_prefix_cache)
            continue;
        job.spec.faults = 1u << fault;
        const Record *faulty = job_record(&job);
        cr_assert_neq(hash_of_drafts(correct), hash_of_drafts(faulty), "%s", fault_name(fault));
        cr_assert(fabs(sum_in(faulty, "traces", "logprob") - sum_in(correct, "traces", "logprob")) <
                  1e-2);
    }
}

// Three prompts of 3 blocks share 0, 2 and 1 of them with an earlier one.
Test(scheduling, hash_ids_give_length_only_traces_their_prefixes) {
    static const int32_t ids[][3] = {{7, 8, 9}, {7, 8, 10}, {7, 11, 12}};
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        Trace *trace = stage_add_trace(stage, NULL, 48, 52);
        trace->hash_ids = duplicate(ids[i], sizeof ids[i]);
        trace->hash_count = 3;
        trace->hash_block_size = 16;
    }
    Job job = stage->job;
    job.engine.prefix_cache = true;
    job.engine.page_size = 8;
    job.spec.acceptance = ACCEPTANCE_SCRIPTED;
    job.spec.accept_rates = (Rates){1, {0.5}};
    for (job.engine.scheduler = 0; job.engine.scheduler <= SCHEDULER_MIXED;
         job.engine.scheduler++) {
        job.spec.draft_length = 0;
        cr_assert_eq(json_real_or(job_record(&job)->facts, "prefix_hit_rate", NAN), 48.0 / 144);
        job.spec.draft_length = 1; // each hit's last page depends on a token that differs
        cr_assert_eq(json_int_or(job_record(&job)->facts, "prefix_hit_tokens", 0), 48 - 2 * 8);
    }
}

Test(scheduling, separate_rounds_take_the_draft_length_of_their_batch) {
    Job job = stage_bundled(DEVICE_CPU, 5, 20)->job;
    job.spec.by_batch = (BatchRanges){3, {{1, 1, 9}, {3, 3, 1}, {5, 5, 0}}};
    static const int lengths[] = {0, 3, 3, 1, 1, 0};
    const Record *record = job_record(&job);
    for (size_t i = 0; i < rows_in(record, "rounds"); i++) {
        int requests = ints_in(record, "steps", "requests")[ints_in(record, "rounds", "step")[i]];
        cr_assert_eq(ints_in(record, "rounds", "drafted")[i], lengths[requests]);
    }
}

Test(scheduling, the_clock_adds_an_engines_costs) {
    Job job = stage_bundled(DEVICE_CPU, 1, 10)->job;
    job.engine.clock = (ClockOptions){2, 5e6, 1e6};
    const Record *record = job_record(&job);
    double expected = 2e-6 * sum_in(record, "steps", "total_us") +
                      5.0 * (double)rows_in(record, "steps") +
                      3.0 * (double)rows_in(record, "rounds");
    cr_assert(fabs(reals_in(record, "traces", "finish_s")[0] - expected) < 1e-6);
}
