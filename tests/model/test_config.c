#include "base/file.h"
#include "tests/support/models.h"

#include <math.h>

#define LLAMA "\"model_type\": \"llama\""
#define V32 "\"model_type\": \"deepseek_v32\""
#define V3 "\"model_type\": \"deepseek_v3\""

static const char *config_file(const char *members) {
    return scratch_write("config.json", keep_until_exit(string_format("{%s}", members)));
}

static ModelConfig read_members(const char *members) {
    ModelConfig config;
    Error err = {0};
    assert_ok(config_load(&config, config_file(members), &(ModelOptions){0}, &err), err);
    return config;
}

static void assert_refused(const char *path, ModelOptions options, const char *cause) {
    ModelConfig config;
    Error err = {0};
    cr_assert_not(config_load(&config, path, &options, &err), "accepted despite: %s", cause);
    cr_assert_eq(err.kind, ERROR_INPUT);
    assert_contains(err.message, cause);
}

Test(config, absent_keys_take_the_familys_defaults) {
    ModelConfig v3 = read_members(V3);
    cr_assert(v3.mla.q_lora_rank == 1536 && v3.has_router_bias && v3.routing.normalize);
    cr_assert(v3.routing.score == SCORE_SIGMOID && v3.routing.groups == 8);
    cr_assert(!v3.has_experts[2] && v3.has_experts[3] && v3.has_experts[61]);

    ModelConfig v2 = read_members("\"model_type\": \"deepseek_v2\", \"num_experts_per_tok\": 6");
    cr_assert(!v2.has_router_bias && !v2.routing.normalize && !v2.has_mtp);
    cr_assert(v2.routing.score == SCORE_SOFTMAX && v2.routing.groups == 1 && v2.has_experts[0]);

    ModelConfig glm = read_members("\"model_type\": \"glm4_moe_lite\"");
    cr_assert(glm.routing.score == SCORE_SIGMOID && glm.routing.scale == 1.8f);
    cr_assert(glm.norm_epsilon == 1e-5f && glm.mla.latent_epsilon == 1e-6f && glm.rope.interleaved);
}

Test(config, grouped_query_families_have_their_own_defaults) {
    ModelConfig llama = read_members(LLAMA ", \"hidden_size\": 2048, \"sliding_window\": 9");
    cr_assert(llama.gqa.shape.key_heads == 32 && llama.gqa.shape.head_size == 64);
    cr_assert(!llama.has_mtp && !llama.slides[31] && !llama.gqa.qkv_bias &&
              !llama.rope.interleaved);
    ModelConfig qwen3 = read_members("\"model_type\": \"qwen3\", \"hidden_size\": 1024");
    cr_assert(qwen3.gqa.shape.head_size == 128 && qwen3.window == 0 && !qwen3.gqa.qkv_bias);
    ModelConfig moe = read_members(
        "\"model_type\": \"qwen3_moe\", \"num_experts\": 16, \"decoder_sparse_step\": 2,"
        "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4, "
        "\"original_max_position_embeddings\": 32768}");
    cr_assert(moe.routing.experts == 16 && !moe.has_experts[0] && moe.has_experts[1]);
    cr_assert(moe.gqa.shape.head_size == 64 && moe.context == 131072);
}

Test(config, ranks_divide_the_key_heads_or_repeat_them) {
    const char *path = config_file(
        LLAMA ", \"num_attention_heads\": 48, \"head_dim\": 8, \"num_key_value_heads\": 6");
    ModelConfig config;
    Error err = {0};
    assert_ok(config_load(&config, path, &(ModelOptions){.tensor_parallel = 2}, &err), err);
    cr_assert(config.gqa.shape.heads == 24 && config.gqa.shape.key_heads == 3);
    assert_refused(path, (ModelOptions){.tensor_parallel = 4}, "num_key_value_heads, which is 6");
    path = config_file(LLAMA ", \"num_key_value_heads\": 4");
    assert_ok(config_load(&config, path, &(ModelOptions){.tensor_parallel = 8}, &err), err);
    cr_assert(config.gqa.shape.heads == 4 && config.gqa.shape.key_heads == 1);
}

Test(config, null_is_not_the_default) {
    ModelConfig config = read_members(V3 ", \"q_lora_rank\": null, \"n_shared_experts\": null");
    cr_assert(config.mla.q_lora_rank == 0 && config.shared_width == 0);
    cr_assert_eq(read_members(V3 ", \"n_routed_experts\": null").routing.experts, 0);
}

Test(config, layers_with_experts_follow_a_period_or_a_list) {
    ModelConfig config = read_members(V3 ", \"moe_layer_freq\": 2");
    cr_assert(!config.has_experts[2] && !config.has_experts[3] && config.has_experts[4]);
    config = read_members(V3 ", \"num_hidden_layers\": 2, \"first_k_dense_replace\": 1,"
                             "\"mlp_layer_types\": [\"sparse\", \"dense\"]");
    cr_assert(config.has_experts[0] && !config.has_experts[1] && config.has_experts[2]);
}

Test(config, deepseek_v2_does_not_scale_what_it_normalizes) {
    ModelConfig config = read_members("\"model_type\": \"deepseek_v2\", \"num_experts_per_tok\": 6,"
                                      "\"norm_topk_prob\": true, \"routed_scaling_factor\": 16");
    cr_assert(config.routing.normalize && config.routing.scale == 1);
}

Test(config, both_spellings_of_yarn_agree) {
#define YARN                                                                                       \
    "\"factor\": 40, \"original_max_position_embeddings\": 4096, \"mscale\": 0.707,"               \
    "\"mscale_all_dim\": 0.707"
    ModelConfig older =
        read_members(V3 ", \"rope_theta\": 20000, \"rope_scaling\": {\"type\": \"yarn\"," YARN "}");
    ModelConfig newer = read_members(
        V3 ", \"rope_parameters\": {\"rope_type\": \"yarn\", \"rope_theta\": 20000," YARN "}");
    cr_assert(older.rope.theta == 20000 && newer.rope.theta == 20000);
    double mscale = 0.0707 * log(40) + 1;
    cr_assert_float_eq(older.softmax_scale, mscale * mscale / sqrt(192), 1e-7);
    cr_assert_eq(older.softmax_scale, newer.softmax_scale);

    float first[2][32][2], second[2][32][2];
    config_rotations(&older, 2, first[0][0]);
    config_rotations(&newer, 2, second[0][0]);
    for (int pair = 0; pair < 32; pair++) cr_assert_eq(first[1][pair][1], second[1][pair][1]);
    cr_assert_float_eq(first[1][0][1], sin(1), 1e-7, "the fastest pair is not stretched");
    cr_assert_float_eq(first[1][31][1], pow(20000, -31.0 / 32) / 40, 1e-12, "the slowest is");
}

Test(config, a_nested_text_config_is_the_model) {
    ModelConfig config =
        read_members("\"model_type\": \"kimi_k25\", \"hidden_size\": 5, \"quantization_config\":"
                     "{\"quant_method\": \"fp8\", \"weight_block_size\": [128, 128]},"
                     "\"text_config\": {\"model_type\": \"kimi_k2\", \"hidden_size\": 64,"
                     "\"eos_token_id\": [7, 9]}");
    cr_assert_str_eq(config.family, "kimi_k2");
    cr_assert(config.hidden == 64 && config.quantization.kind == QUANTIZATION_FP8);
    cr_assert(config.end_token_count == 2 && config.end_tokens[1] == 9);
}

static const char *indexer_layers(const char *members) {
    ModelConfig config = read_members(keep_until_exit(
        string_format("\"model_type\": \"glm_moe_dsa\", \"num_hidden_layers\": 8%s", members)));
    char *letters = keep_until_exit(NEW(char, 10));
    for (int layer = 0; layer <= 8; layer++) letters[layer] = config.has_indexer[layer] ? 'F' : 'S';
    return letters;
}

// The last letter is the MTP layer's.
Test(config, the_first_rule_present_says_which_layers_share_a_list) {
#define EVERY_FOURTH ", \"index_topk_freq\": 4"
#define PATTERN EVERY_FOURTH ", \"index_topk_pattern\": \"FSFSFSSS\""
    cr_assert_str_eq(indexer_layers(""), "FFFFFFFFF");
    cr_assert_str_eq(indexer_layers(EVERY_FOURTH), "FFSSSFSSF");
    cr_assert_str_eq(indexer_layers(EVERY_FOURTH ", \"index_skip_topk_offset\": 3"), "FFFSSSFSF");
    cr_assert_str_eq(indexer_layers(PATTERN), "FSFSFSSSF");
    cr_assert_str_eq(indexer_layers(PATTERN ", \"indexer_types\": [\"full\", \"full\", \"shared\", "
                                            "\"full\", \"full\", \"full\", \"full\", \"shared\"]"),
                     "FFSFFFFSF");
}

Test(config, what_cannot_be_computed_is_refused_with_its_line) {
    static const char *const cases[][2] = {
        {"\n\"model_type\": \"gemma\"", "config.json:2: model_type \"gemma\" is not supported"},
        {LLAMA ", \"num_key_value_heads\": 5", "must divide the 32 attention heads"},
        {LLAMA ", \"hidden_size\": 96", "head_dim is 3, but must be even"},
        {V32 ", \"index_topk_pattern\": \"FS\"", "must give F or S for each of the 61 layers"},
        {V32 ", \"indexer_types\": [\"full\"]", "indexer_types must give \"full\" or \"shared\""},
        {V32 ", \"index_topk_freq\": 2, \"index_skip_topk_offset\": 0", "the first layer"},
        {V32 ", \"index_head_dim\": 32", "index_head_dim must be at least qk_rope_head_dim"},
        {LLAMA ", \"mlp_bias\": true", "mlp_bias is not supported"},
        {LLAMA ", \"layer_types\": [\"linear_attention\"]", "layer_types must give"},
        {LLAMA ", \"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 8}",
         "low_freq_factor is missing"},
        {"\"model_type\": \"qwen3_moe\", \"mlp_only_layers\": 1", "list of layer numbers"},
        {"\"hidden_size\": 8", "model_type is missing"},
        {V3 ",\n\"quantization_config\": {\n\"quant_method\": \"awq\"}",
         ":3: quant_method \"awq\""},
        {V3 ", \"quantization_config\": {\"quant_method\": \"fp8\"}", "weight_block_size must be"},
        {V3 ", \"quantization_config\": {\"quant_method\": \"fp8\", \"fmt\": \"e5m2\"}", "e5m2"},
        {V3 ",\n\n\"rope_scaling\": {\"type\": \"dynamic\"}", ":3: type \"dynamic\" is not"},
        {V3 ", \"rope_scaling\": 4", "rope_scaling must be an object"},
        {V3 ", \"partial_rotary_factor\": 0.5", "partial_rotary_factor other than 1"},
        {V3 ", \"hidden_act\": \"gelu\"", "hidden_act \"gelu\""},
        {V3 ", \"attention_bias\": true", "attention_bias is not supported"},
        {V3 ", \"scoring_func\": \"sqrtsoftplus\"", "scoring_func \"sqrtsoftplus\""},
        {V3 ",\n\"hidden_size\": \"8\"", ":2: hidden_size must be a whole number from 1 to"},
        {V3 ", \"vocab_size\": 1e12", "vocab_size must be a whole number"},
        {V3 ", \"num_hidden_layers\": 1025", "from 1 to 1024"},
        {V3 ", \"qk_rope_head_dim\": 3", "must be even"},
        {V3 ", \"n_group\": 7", "n_group must divide"},
        {V3 ", \"n_group\": 256", "at least two experts"},
        {V3 ", \"num_experts_per_tok\": 129", "exceeds the 128 experts"},
        {V3 ", \"mlp_layer_types\": [\"dense\"]", "each of the 61 layers"},
        {V3 ", \"eos_token_id\": \"</s>\"", "eos_token_id must be"},
        {"\"model_type\": \"deepseek_v2\"", "num_experts_per_tok is missing"},
        {V3 ",\n\n\n,", "config.json:4: not valid JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(config_file(cases[i][0]), (ModelOptions){0}, cases[i][1]);
    }
}

Test(config, a_weights_file_is_not_a_model) {
    assert_refused(scratch_write("model.safetensors", "x"), (ModelOptions){0},
                   "Hugging Face folder");
}

Test(config, a_rank_takes_its_share_or_says_why_not) {
    ModelConfig config;
    Error err = {0};
    const char *path = config_file(V3);
    assert_ok(config_load(&config, path, &(ModelOptions){.tensor_parallel = 8, .layers = 5}, &err),
              err);
    cr_assert(config.heads == 16 && config.expert_width == 256 && config.head_rows == 16160);
    cr_assert(config.routing.experts == 256 && config.layers == 5 && config.full_layers == 61);
    assert_refused(path, (ModelOptions){.tensor_parallel = 3},
                   "does not divide num_attention_heads");
    assert_refused(path, (ModelOptions){.layers = 62}, "has only 61");
}

static const char *cached_snapshot(const char *commit) {
    char *name = string_format("hf/hub/models--some-one--Model.1/snapshots/%s/config.json", commit);
    return keep_until_exit(path_folder(scratch_write(keep_until_exit(name), "{}")));
}

static void use_scratch_hub_cache(void) {
    unsetenv("HF_HUB_CACHE");
    unsetenv("HUGGINGFACE_HUB_CACHE");
    setenv("HF_HOME", scratch_path("hf"), true);
}

static const char *locate(const char *name) {
    Error err = {0};
    char *path = model_locate(name, scratch_path("here"), &err);
    return keep_until_exit(path ? path : string_copy(err.message));
}

Test(locate, a_hub_name_leads_to_its_snapshot, .init = use_scratch_hub_cache) {
    const char *older = cached_snapshot("aaa1"), *newer = cached_snapshot("bbb2");
    scratch_write("hf/hub/models--some-one--Model.1/refs/main", "bbb2\n");
    cr_assert_str_eq(locate("some-one/Model.1"), newer);
    cr_assert_str_eq(locate("some-one/Model.1@aaa1"), older);
    scratch_write("here/some-one/Model.1/config.json", "{}");
    cr_assert_str_eq(locate("some-one/Model.1"), scratch_path("here/some-one/Model.1"));
}

Test(locate, only_a_hub_name_gets_a_download_command, .init = use_scratch_hub_cache) {
    assert_contains(locate("zai-org/GLM-4.7-Flash"), "hf download zai-org/GLM-4.7-Flash");
    assert_contains(locate("a/b@v2"), "hf download a/b --revision v2");
    const char *paths[] = {"a/b; ls", "../model", "a/b/c", "shapes/x.json", "model", "a/b@"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_contains(locate(paths[i]), "no such model folder");
    }
}
