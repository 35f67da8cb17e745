#include "tests/support/models.h"
#include "tests/support/program.h"

#define V3 "experiments/shapes/deepseek-v3.json"

static json_t *only_object(Outcome outcome) {
    assert_status(outcome, 0);
    json_t *object = json_loads(outcome.out, 0, NULL);
    cr_assert_not_null(object, "%s", outcome.out);
    return object;
}

static int64_t on_path(const json_t *object, const char *key, const char *attention) {
    return json_int_or(json_object_get(object, key), attention, -1);
}

Test(inspect, needs_only_the_config) {
    json_t *found = only_object(run_specsim("inspect", V3, "--memory", "80", "--json"));
    cr_assert_eq(json_int_or(found, "total_parameters", 0), 671026419200);
    cr_assert_eq(on_path(found, "cache_bytes_per_token", "absorbed"), 61 * 576 * 2);
    cr_assert_eq(on_path(found, "cache_bytes_per_token", "mha"), 61 * 128 * 320 * 2);
    cr_assert_gt(on_path(found, "weight_bytes", "merged"),
                 on_path(found, "weight_bytes", "absorbed"));
    cr_assert(json_is_false(json_object_get(found, "fits")));
    cr_assert_eq(on_path(found, "tokens_that_fit", "absorbed"), 0);
    json_decref(found);
}

Test(inspect, says_what_to_change_and_that_change_fits) {
    Outcome whole = run_specsim("inspect", V3, "--memory", "80");
    assert_status(whole, 0);
    assert_contains(whole.out, "tensor_parallel = 16 fits");
    Outcome share = run_specsim("inspect", V3, "--memory", "80", "--set", "tensor_parallel=16");
    assert_contains(share.out, "one rank of 16");
    assert_contains(share.out, "The weights fit");
}

Test(inspect, gives_the_bytes_that_loading_takes) {
    const char *path =
        scratch_model("\"dtype\": \"float16\"", (GeneratedModel){.type = DTYPE_FP16});
    Device *device;
    Error err = {0};
    assert_ok(device_open(&device, DEVICE_CPU, 0, DTYPE_FP32, &err), err);
    Model model = load_whole_model(device, path, (ModelOptions){0});
    json_t *found = only_object(run_specsim("inspect", path, "--set", "device=cpu", "--json"));
    cr_assert_eq((size_t)on_path(found, "weight_bytes", "absorbed"),
                 model.ends_pool.bytes + model.layers_pool.bytes + model.mtp_pool.bytes);
    json_decref(found);
    model_close(&model);
    device_close(device);
}

Test(inspect, refuses_by_name) {
    Outcome other = run_specsim("inspect", scratch_write("c.json", "{\"model_type\": \"gemma\"}"));
    assert_status(other, 2);
    assert_contains(other.err, "c.json:1: model_type \"gemma\" is not supported");
    Outcome absent = run_specsim("inspect", "no-such-owner/no-such-model");
    assert_status(absent, 2);
    assert_contains(absent.err, "hf download no-such-owner/no-such-model");
}

#define EAGLE3 "draft_model=experiments/shapes/deepseek-v3-eagle3.json"

Test(inspect, names_a_drafter_s_folder) {
    Outcome alone = run_specsim("inspect", "tests/data/drafters/nextn-in-sglang");
    assert_status(alone, 0);
    assert_contains(alone.out, "nextn: 1 layer");
    Outcome wrong = run_specsim("inspect", V3, "--set", EAGLE3, "--set", "drafter=dflash");
    assert_status(wrong, 2);
    assert_contains(wrong.err, "this folder is for drafter = eagle3, not dflash");
}

Test(inspect, gives_a_drafter_s_taps_and_counts_it_in_place_of_the_mtp_layer) {
    const char *bundled = "draft_model=experiments/eagle3";
    Outcome text = run_specsim("inspect", V3, "--memory", "80", "--set", EAGLE3);
    assert_contains(text.out, "2 30 58, from eagle_config's list, plus 1");
    text = run_specsim("inspect", BUNDLED_MODEL, "--set", bundled, "--set", "taps=0 2");
    assert_contains(text.out, "0 2, from the setting taps");

    json_t *found =
        only_object(run_specsim("inspect", "tests/data/vllm/dflash/model", "--memory", "1",
                                "--json", "--set", "draft_model=tests/data/vllm/dflash/drafter"));
    cr_assert_str_eq(json_text_or(found, "drafter", ""), "dflash");
    cr_assert_eq(json_int_or(found, "drafter_cache_bytes_per_token", 0), 2 * 2 * 2 * 64 * 2);
    int64_t left = (1 << 30) - on_path(found, "weight_bytes", "absorbed") -
                   json_int_or(found, "drafter_weight_bytes", 0);
    cr_assert_eq(on_path(found, "tokens_that_fit", "absorbed"), left / ((6 + 2) * 2 * 2 * 64 * 2));
    json_decref(found);
}

// Its MTP layer cannot run with attention = mha, which inspect also measures.
Test(inspect, takes_a_drafter_that_only_the_chosen_path_suits) {
    const char *glm = "experiments/shapes/glm-5.2.json";
    const char *layer = "draft_model=experiments/shapes/glm-5.2.json";
    Outcome absorbed =
        run_specsim("inspect", glm, "--memory", "80", "--set", "drafter=nextn", "--set", layer);
    assert_status(absorbed, 0);
    assert_contains(absorbed.out, "nextn: 1 layer");
    assert_status(run_specsim("inspect", glm, "--memory", "80", "--set", "drafter=nextn", "--set",
                              layer, "--set", "attention=mha"),
                  2);
}
