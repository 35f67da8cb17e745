// Sparse attention far beyond index_topk, against the PyTorch values of tests/data/sparse.
#include "base/file.h"
#include "tests/support/jobs.h"
#include "tests/support/program.h"

#include <math.h>

enum { DRAFT_LENGTH = 4 };

static const char *const models[] = {"tests/data/sparse/deepseek-v3.2",
                                     "tests/data/sparse/glm-5.2"};

static const char *expected_file(const char *model) {
    return keep_until_exit(path_join(model, "expected.jsonl"));
}

static Job job_for(DeviceKind kind, const char *model, ModelOptions options) {
    Stage *stage = stage_open(kind, model, options);
    Error err = {0};
    assert_ok(traces_load(&stage->traces, expected_file(model), &(TraceFilter){0}, &err), err);
    stage->job.spec.draft_length = DRAFT_LENGTH;
    stage->job.engine.prefill_chunk = 50; // so that traces straddle chunks
    stage->job.engine.page_size = 8;
    return stage->job;
}

// Each trace's array under `key`.
static json_t *expected_values(const char *model, const char *key) {
    Text text = {0};
    Error err = {0};
    assert_ok(file_read(expected_file(model), SIZE_MAX, &text, &err), err);
    json_t *traces = parse_json_lines(text.data), *values = json_array();
    for (size_t i = 0; i < json_array_size(traces); i++) {
        json_array_append(values, json_object_get(json_array_get(traces, i), key));
    }
    json_decref(traces);
    text_free(&text);
    return values;
}

static void assert_logprobs(const Job *job, const char *model, const char *key) {
    json_t *expected = expected_values(model, key);
    float *scored = NULL;
    Error err = {0};
    assert_ok(engine_score(job, &scored, &err), err);
    const double *replayed = reals_in(job_record(job), "traces", "logprob");
    int count = 0;
    for (size_t i = 0; i < json_array_size(expected); i++) {
        const json_t *logprobs = json_array_get(expected, i);
        double sum = 0;
        for (size_t j = 0; j < json_array_size(logprobs); j++, count++) {
            double value = json_number_value(json_array_get(logprobs, j));
            cr_assert_lt(fabs(scored[count] - value), 1e-3, "%s: %s of trace %zu, token %zu", model,
                         key, i, j);
            sum += value;
        }
        cr_assert_lt(fabs(replayed[i] - sum), 1e-3, "%s: trace %zu in a replay", model, i);
    }
    cr_assert_gt(count, 100);
    free(scored);
    json_decref(expected);
}

TestOnBothBackEnds(sparse_mla, matches_transformers) {
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        for (int path = ATTENTION_ABSORBED; path <= ATTENTION_MERGED; path++) {
            Job job = job_for(kind, models[i], (ModelOptions){.attention = path});
            assert_logprobs(&job, models[i], "logprobs");
        }
    }
}

TestOnBothBackEnds(sparse_mla, fp8_caches_round_as_pytorch_does) {
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        Job job = job_for(kind, models[i], (ModelOptions){.cache_dtype = CACHE_DTYPE_FP8});
        assert_logprobs(&job, models[i], "logprobs_fp8");
        job = job_for(kind, models[i], (ModelOptions){.cache_dtype = CACHE_DTYPE_FP8_DS_MLA});
        assert_logprobs(&job, models[i], "logprobs_fp8_ds_mla");
    }
}

static int wrong_drafts(Job job, const char *model) {
    json_t *expected = expected_values(model, "expected_drafts");
    job.engine.keep_drafts = true;
    const Record *record = job_record(&job);
    const int32_t *tokens = ints_in(record, "drafts", "token");
    int wrong = 0, rounds_so_far[2] = {0};
    cr_assert_gt(rows_in(record, "rounds"), 40);
    for (size_t round = 0; round < rows_in(record, "rounds"); round++) {
        int trace = ints_in(record, "rounds", "trace")[round];
        const json_t *drafts =
            json_array_get(json_array_get(expected, trace), rounds_so_far[trace]++);
        for (int i = 0; i < ints_in(record, "rounds", "drafted")[round]; i++) {
            wrong += !drafts || *tokens != json_integer_value(json_array_get(drafts, i));
            tokens++;
        }
    }
    json_decref(expected);
    return wrong;
}

TestOnBothBackEnds(sparse_mla, mtp_drafts_as_pytorch_does) {
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        Job job = job_for(kind, models[i], (ModelOptions){0});
        cr_assert_eq(wrong_drafts(job, models[i]), 0, "%s", models[i]);
        // The data must tell reuse from its absence.
        job = job_for(kind, models[i], (ModelOptions){0});
        ((Model *)job.target)->config.mla.mtp_reuses_list ^= true;
        cr_assert_gt(wrong_drafts(job, models[i]), 10, "%s", models[i]);
    }
}

TestOnBothBackEnds(sparse_mla, scan_equals_replay_with_every_cache) {
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        for (int cache = CACHE_DTYPE_AUTO; cache <= CACHE_DTYPE_FP8_DS_MLA; cache++) {
            Job job = job_for(kind, models[i], (ModelOptions){.cache_dtype = cache}), scan = job;
            scan.engine.mode = MODE_SCAN;
            const Record *scanned = job_record(&scan);
            cr_assert(same_rounds(scanned, job_record(&job)), "%s, cache %d", models[i], cache);
            cr_assert_gt(acceptance_length_in(scanned), 1.1, "%s, cache %d", models[i], cache);
        }
    }
}

// A shared page must hold the indexer's keys too, and a resumed request needs a new list.
TestOnBothBackEnds(sparse_mla, survives_shared_pages_and_preemption) {
    Job job = job_for(kind, models[1], (ModelOptions){0});
    Stage *stage = stage_open(kind, models[1], (ModelOptions){0});
    for (size_t i = 0; i < 6; i++) {
        const Trace *trace = &job.traces->items[i % 2];
        stage_add_trace(stage, trace->tokens, trace->prompt_length, trace->length);
    }
    job.traces = &stage->traces;
    const Record *roomy = job_record(&job);
    job.engine.prefix_cache = true;
    const Record *shared = job_record(&job);
    cr_assert_gt(json_int_or(shared->facts, "prefix_hit_tokens", 0), 0);
    cr_assert(same_rounds(shared, roomy));
    job.engine.scheduler = SCHEDULER_MIXED;
    job.engine.cache_tokens = 256;
    const Record *crowded = job_record(&job);
    cr_assert_gt(json_int_or(crowded->facts, "preemptions", 0), 0);
    cr_assert_lt(fabs(sum_in(crowded, "traces", "logprob") - sum_in(roomy, "traces", "logprob")),
                 1e-2);
    cr_assert_gt(acceptance_length_in(crowded), 0.9 * acceptance_length_in(roomy));
}

TestOnBothBackEnds(sparse_mla, speculation_leaves_live_output_alone) {
    Job job = job_for(kind, models[1], (ModelOptions){0});
    job.engine.mode = MODE_LIVE;
    job.engine.batch_size = 1; // so that the tokens come in the same order
    const Record *speculated = job_record(&job);
    job.spec.draft_length = 0;
    const Record *plain = job_record(&job);
    size_t count = rows_in(plain, "tokens");
    cr_assert(count > 12 && rows_in(speculated, "tokens") == count);
    cr_assert_arr_eq(ints_in(speculated, "tokens", "token"), ints_in(plain, "tokens", "token"),
                     count * sizeof(int32_t));
}

// In the GLM-5.2 of these tests, whose five layers have two indexers. Its MTP layer has a third.
enum { TOP_K = 12, ENTRY_BYTES = 24 * sizeof(float), KEY_BYTES = 12 * sizeof(float) };

static const Record *one_token_a_step(int prompt_length, int draft_length) {
    Stage *stage = stage_open(DEVICE_CPU, models[1], (ModelOptions){0});
    stage_add_trace(stage, (int32_t[40]){0}, prompt_length, 40);
    stage->job.spec.draft_length = draft_length;
    stage->job.spec.acceptance = ACCEPTANCE_SCRIPTED;
    stage->job.spec.accept_rates.count = 1;
    stage->job.engine.prefill_chunk = 5;
    return job_record(&stage->job);
}

Test(sparse_mla, the_floor_counts_one_list_and_every_key) {
    for (int drafts = 0; drafts <= 3; drafts += 3) {
        const double *floors = reals_in(one_token_a_step(2, drafts), "steps", "floor_bytes");
        int entries = 5 + drafts, keys = drafts ? 3 : 2; // draft steps reuse a list
        for (int context = 4; context < 30; context++) {
            double added = context <= TOP_K       ? entries * ENTRY_BYTES
                           : context == TOP_K + 1 ? keys * KEY_BYTES * context
                                                  : keys * KEY_BYTES;
            cr_assert_eq(floors[context - 2] - floors[context - 3], added, "%d drafts, context %d",
                         drafts, context);
        }
    }
}

Test(sparse_mla, a_prefill_s_arithmetic_counts_one_list_and_every_key) {
    double attention = 5 * 2 * 2 * (16 + 8), indexer = 2 * 2 * 24 * 12, before = 0, products = 0;
    for (int rows = 1; rows < 30; rows++) {
        double flops = sum_in(one_token_a_step(rows, 0), "steps", "prefill_flops");
        double pairs = attention * min_int(rows, TOP_K) + (rows > TOP_K) * indexer * rows;
        if (rows == 1) products = flops - pairs;
        cr_assert_eq(flops - before, products + pairs, "row %d", rows);
        before = flops;
    }
}

Test(sparse_mla, cached_heads_serve_only_where_attention_is_dense) {
    Job job = job_for(DEVICE_CPU, models[0], (ModelOptions){.attention = ATTENTION_MHA});
    assert_contains(job_refusal(&job), "context");
    Stage *stage = stage_open(DEVICE_CPU, models[1], (ModelOptions){.attention = ATTENTION_MHA});
    stage_add_trace(stage, (int32_t[]){1, 2, 3, 4}, 1, 4);
    assert_contains(job_refusal(&stage->job), "its draft steps reuse a list");
}
