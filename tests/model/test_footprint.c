#include "base/text.h"
#include "sim/model/footprint.h"
#include "tests/support/scratch.h"

static const DeviceInfo gpu = {.kind = DEVICE_CUDA, .dtype = DTYPE_BF16};
static const char v3[] = "experiments/shapes/deepseek-v3.json";

static Footprint measure(const char *path, ModelOptions options) {
    Footprint footprint;
    Error err = {0};
    assert_ok(footprint_of(&footprint, path, options, &gpu, &err), err);
    return footprint;
}

Test(footprint, shapes_have_the_parameters_that_transformers_counts) {
    static const struct {
        const char *name;
        int64_t total; // of the state_dict of a model built on the meta device
    } shapes[] = {{"deepseek-v2-lite", 15706484224},
                  {"deepseek-v3", 671026419200},
                  {"glm-4.7-flash", 29943393920},
                  {"kimi-k2", 1026408232448},
                  {"moonlight", 15960110208}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        char *path = keep_until_exit(string_format("experiments/shapes/%s.json", shapes[i].name));
        cr_assert_eq(measure(path, (ModelOptions){0}).parameters.total, shapes[i].total, "%s",
                     path);
    }
}

Test(footprint, agrees_with_published_figures) {
    Footprint glm = measure("experiments/shapes/glm-4.7-flash.json", (ModelOptions){0});
    int64_t own_tables = 2LL * glm.config.vocabulary * glm.config.hidden;
    cr_assert_eq(glm.parameters.total + glm.parameters.mtp + own_tables, 31221488576);
    Footprint deepseek = measure(v3, (ModelOptions){0});
    cr_assert_eq(deepseek.parameters.active / 1000000000, 37);
    cr_assert_eq(deepseek.cache_bytes_per_token, 70272);
}

Test(footprint, the_suggested_shares_are_the_last_that_fit) {
    size_t memory = 80ULL << 30;
    int ranks = fewest_ranks_that_fit(v3, (ModelOptions){0}, &gpu, memory);
    int layers = most_layers_that_fit(v3, (ModelOptions){0}, &gpu, memory);
    cr_assert_lt(measure(v3, (ModelOptions){.tensor_parallel = ranks}).weight_bytes, memory);
    cr_assert_gt(measure(v3, (ModelOptions){.tensor_parallel = ranks / 2}).weight_bytes, memory);
    cr_assert_lt(measure(v3, (ModelOptions){.layers = layers}).weight_bytes, memory);
    cr_assert_gt(measure(v3, (ModelOptions){.layers = layers + 1}).weight_bytes, memory);
    cr_assert_eq(most_layers_that_fit(v3, (ModelOptions){0}, &gpu, 1 << 20), 0);
    cr_assert_eq(most_layers_that_fit(v3, (ModelOptions){0}, &gpu, 1ULL << 40), 61);
}
