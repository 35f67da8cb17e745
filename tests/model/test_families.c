// Each family's tiny checkpoint against the log-probabilities of transformers.
#include "base/file.h"
#include "tests/support/jobs.h"
#include "tests/support/models.h"
#include "tests/support/program.h"

#include <math.h>

static const char *const families[] = {
    "deepseek-v2",   "deepseek-v2-lite", "deepseek-v3",   "deepseek-v3.2",
    "kimi-k2",       "moonlight",        "glm-4.7-flash", "glm-5",
    "other-options", "llama-3",          "llama-biased",  "qwen2",
    "qwen3",         "qwen3-moe"};

// Each is NaN if any log-probability is.
typedef struct {
    double largest, mean; // of a token, when scored
    double replayed;      // of a trace's sum in a replay, which takes the decode path
} Difference;

static void keep_larger(double *largest, double difference) {
    if (isnan(difference) || fabs(difference) > *largest) *largest = fabs(difference);
}

static Difference difference_from(const char *path, const float *scored, const double *replayed) {
    Text text = {0};
    Error err = {0};
    assert_ok(file_read(path, SIZE_MAX, &text, &err), err);
    json_t *traces = parse_json_lines(text.data);
    Difference found = {0};
    int count = 0;
    for (size_t i = 0; i < json_array_size(traces); i++) {
        const json_t *logprobs = json_object_get(json_array_get(traces, i), "logprobs");
        double sum = 0;
        for (size_t j = 0; j < json_array_size(logprobs); j++, count++) {
            double expected = json_number_value(json_array_get(logprobs, j));
            keep_larger(&found.largest, scored[count] - expected);
            found.mean += fabs(scored[count] - expected);
            sum += expected;
        }
        keep_larger(&found.replayed, replayed[i] - sum);
    }
    cr_assert_gt(count, 0);
    found.mean /= count;
    json_decref(traces);
    text_free(&text);
    return found;
}

// `job` has the settings.
static Difference compare(Device *device, Job job, const char *family, ModelOptions options) {
    char *folder = keep_until_exit(path_join("tests/data/families", family));
    char *expected = keep_until_exit(path_join(folder, "expected.jsonl"));
    Model model = load_whole_model(device, folder, options);
    TraceSet traces = {0};
    Error err = {0};
    assert_ok(traces_load(&traces, expected, &(TraceFilter){0}, &err), err);
    job.target = &model;
    job.traces = &traces;
    float *scored = NULL;
    assert_ok(engine_score(&job, &scored, &err), err);
    const double *replayed = reals_in(job_record(&job), "traces", "logprob");
    Difference found = difference_from(expected, scored, replayed);
    free(scored);
    traces_free(&traces);
    model_close(&model);
    return found;
}

static void assert_all_families(DeviceKind kind, DType dtype, Difference allowed) {
    Job job = stage_open(kind, "tests/data/families/moonlight", (ModelOptions){0})->job;
    job.spec.drafter = DRAFTER_NGRAM;
    job.engine.prefill_chunk = job.engine.page_size = 16;
    Device *device;
    Error err = {0};
    assert_ok(device_open(&device, kind, 0, dtype, &err), err);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (int path = ATTENTION_ABSORBED; path <= ATTENTION_MHA; path++) {
            Difference found = compare(device, job, families[i], (ModelOptions){.attention = path});
            char *summary = keep_until_exit(
                string_format("%s, path %d: largest %.2g, mean %.2g, replayed %.2g", families[i],
                              path, found.largest, found.mean, found.replayed));
            cr_log_info("%s", summary);
            cr_expect(found.largest <= allowed.largest && found.mean <= allowed.mean &&
                          found.replayed <= allowed.replayed,
                      "%s", summary);
        }
    }
    device_close(device);
}

TestOnBothBackEnds(families, match_transformers) {
    assert_all_families(kind, DTYPE_FP32, (Difference){1e-3, 1e-4, 1e-3});
}

// Rounding can change a token's experts, so a single token may be far off.
Test(families, stay_near_transformers_in_bf16_gpu) {
    assert_all_families(DEVICE_CUDA, DTYPE_BF16, (Difference){INFINITY, 0.1, 2});
}

// The reference rounds its cache in PyTorch. A value on the edge of two codes may fall either way,
// so the bound is on the mean, and far below what the format itself changes.
TestOnBothBackEnds(families, fp8_caches_round_as_pytorch_does) {
    static const struct {
        const char *family;
        CacheDtype type;
    } cases[] = {{"cache-fp8", CACHE_DTYPE_FP8},
                 {"cache-fp8-ds-mla", CACHE_DTYPE_FP8_DS_MLA},
                 {"cache-fp8-llama", CACHE_DTYPE_FP8}};
    Job job = stage_open(kind, "tests/data/families/moonlight", (ModelOptions){0})->job;
    Device *device = job.target->device;
    job.spec.drafter = DRAFTER_NGRAM;
    job.engine.prefill_chunk = job.engine.page_size = 16;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_expect_gt(compare(device, job, cases[i].family, (ModelOptions){0}).mean, 1e-2);
        for (int path = ATTENTION_ABSORBED; path <= ATTENTION_MERGED; path++) {
            Difference found =
                compare(device, job, cases[i].family,
                        (ModelOptions){.attention = path, .cache_dtype = cases[i].type});
            cr_log_info("%s: largest %.2g, replayed %.2g", cases[i].family, found.largest,
                        found.replayed);
            cr_expect(found.mean < 1e-3 && found.replayed < 1e-2, "%s: mean %g, replayed %g",
                      cases[i].family, found.mean, found.replayed);
        }
    }
}

enum { TOKENS = 41 };

static Stage *with_one_trace(const char *model) {
    Stage *stage = stage_open(DEVICE_CPU, model, (ModelOptions){0});
    int32_t tokens[TOKENS];
    for (int i = 0; i < TOKENS; i++) tokens[i] = i;
    stage_add_trace(stage, tokens, 1, TOKENS);
    return stage;
}

static const int32_t *drafts_of(GeneratedModel how) {
    Stage *stage = with_one_trace(scratch_model("", how));
    stage->job.engine.keep_drafts = true;
    const Record *record = job_record(&stage->job);
    cr_assert_geq(rows_in(record, "drafts"), TOKENS);
    return ints_in(record, "drafts", "token");
}

Test(families, the_mtp_layer_drafts_with_its_own_embedding_and_head) {
    const int32_t *with_the_targets = drafts_of((GeneratedModel){0});
    const char *left_out[] = {"2.embed_tokens", "shared_head.head"};
    for (size_t i = 0; i < COUNT_OF(left_out); i++) {
        const int32_t *drafts =
            drafts_of((GeneratedModel){.mtp_tables = true, .omit = left_out[i]});
        cr_assert_arr_neq(drafts, with_the_targets, TOKENS * sizeof(int32_t));
    }
    const int32_t *in_fp8 = drafts_of((GeneratedModel){.type = DTYPE_FP8});
    cr_assert_arr_eq(in_fp8, with_the_targets, TOKENS * sizeof(int32_t));
}
