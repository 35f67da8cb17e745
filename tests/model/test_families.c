// Each family's tiny checkpoint against the log-probabilities of transformers.
#include "base/file.h"
#include "sim/engine/engine.h"
#include "tests/support/program.h"

#include <math.h>

static const char *const families[] = {
    "deepseek-v2", "deepseek-v2-lite", "deepseek-v3", "deepseek-v3.2", "kimi-k2",
    "moonlight",   "glm-4.7-flash",    "glm-5",       "other-options"};

typedef struct {
    double largest, mean; // NaN if any value is
} Difference;

static Difference difference_from(const char *expected_path, const float *logprobs) {
    Text text = {0};
    Error err = {0};
    assert_ok(file_read(expected_path, SIZE_MAX, &text, &err), err);
    json_t *traces = parse_json_lines(text.data);
    Difference found = {0};
    int count = 0;
    for (size_t i = 0; i < json_array_size(traces); i++) {
        const json_t *expected = json_object_get(json_array_get(traces, i), "logprobs");
        for (size_t j = 0; j < json_array_size(expected); j++) {
            double gap = fabs(logprobs[count++] - json_number_value(json_array_get(expected, j)));
            if (isnan(gap) || gap > found.largest) found.largest = gap;
            found.mean += gap;
        }
    }
    cr_assert_gt(count, 0);
    found.mean /= count;
    json_decref(traces);
    text_free(&text);
    return found;
}

static Difference score(Device *device, const char *family, AttentionKind attention) {
    char *folder = keep_until_exit(path_join("tests/data/families", family));
    char *expected = keep_until_exit(path_join(folder, "expected.jsonl"));
    Model model;
    TraceSet traces = {0};
    Error err = {0};
    assert_ok(model_open(&model, device, folder, &(ModelOptions){.attention = attention}, &err),
              err);
    assert_ok(traces_load(&traces, expected, &(TraceFilter){0}, &err), err);
    Job job = {.target = &model,
               .traces = &traces,
               .engine = {.batch_size = 2, .page_size = 16, .prefill_chunk = 16}};
    float *logprobs = NULL;
    assert_ok(engine_score(&job, &logprobs, &err), err);
    Difference found = difference_from(expected, logprobs);
    free(logprobs);
    traces_free(&traces);
    model_close(&model);
    return found;
}

static void assert_all_families(DeviceKind kind, DType dtype, Difference allowed) {
    Device *device;
    Error err = {0};
    assert_ok(device_open(&device, kind, 0, dtype, &err), err);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (int attention = ATTENTION_ABSORBED; attention <= ATTENTION_MHA; attention++) {
            Difference found = score(device, families[i], attention);
            cr_log_info("%s, path %d: largest %.2g, mean %.2g", families[i], attention,
                        found.largest, found.mean);
            cr_expect(found.largest <= allowed.largest && found.mean <= allowed.mean,
                      "%s, path %d: off by up to %g, and %g on average", families[i], attention,
                      found.largest, found.mean);
        }
    }
    device_close(device);
}

static const Difference in_fp32 = {.largest = 1e-3, .mean = 1e-4};

Test(families, match_transformers) {
    assert_all_families(DEVICE_CPU, DTYPE_FP32, in_fp32);
}

Test(gpu_families, match_transformers) {
    Error err = {0};
    if (device_gpu_count(&err) == 0) cr_skip_test("%s", err.message);
    assert_all_families(DEVICE_CUDA, DTYPE_FP32, in_fp32);
    // In bf16 a near-tie can change a token's experts, so only the mean is held.
    assert_all_families(DEVICE_CUDA, DTYPE_BF16, (Difference){.largest = INFINITY, .mean = 0.1});
}
