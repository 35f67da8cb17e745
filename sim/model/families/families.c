#include "sim/model/families/families.h"

#include "sim/model/attention/attention.h"
#include "sim/model/families/experts.h"

#define JSON(...) #__VA_ARGS__

// clang-format off
static const Family deepseek_v3 = {
    .name = "deepseek_v3",
    .attention = &mla_attention,
    .read_experts = read_deepseek_experts,
    .defaults = JSON({
        "vocab_size": 129280, "hidden_size": 7168, "num_hidden_layers": 61,
        "num_nextn_predict_layers": 1, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6,
        "eos_token_id": 1, "num_attention_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "first_k_dense_replace": 3, "intermediate_size": 18432, "moe_intermediate_size": 2048,
        "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 8,
        "topk_group": 4, "scoring_func": "sigmoid", "topk_method": "noaux_tc",
        "norm_topk_prob": true, "routed_scaling_factor": 2.5}),
};

static const Family deepseek_v2 = {
    .name = "deepseek_v2",
    .attention = &mla_attention,
    .read_experts = read_deepseek_experts,
    .base = &deepseek_v3,
    .scales_or_normalizes = true,
    .always_interleaved = true,
    .defaults = JSON({
        "vocab_size": 102400, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_nextn_predict_layers": 0, "max_position_embeddings": 2048, "eos_token_id": 2,
        "num_attention_heads": 32, "first_k_dense_replace": 0, "intermediate_size": 11008,
        "moe_intermediate_size": 1407, "n_routed_experts": 64, "n_shared_experts": 2,
        "num_experts_per_tok": null, "n_group": null, "topk_group": null,
        "scoring_func": "softmax", "topk_method": "greedy", "norm_topk_prob": false,
        "routed_scaling_factor": 1.0}),
};

static const Family deepseek_v32 = {
    .name = "deepseek_v32",
    .attention = &mla_attention,
    .read_experts = read_deepseek_experts,
    .base = &deepseek_v3,
    .always_interleaved = true,
    .defaults = JSON({"max_position_embeddings": 163840, "index_topk": 2048,
                      "index_n_heads": 64, "index_head_dim": 128}),
};

static const Family kimi_k2 = {
    .name = "kimi_k2",
    .attention = &mla_attention,
    .read_experts = read_deepseek_experts,
    .base = &deepseek_v3,
    .defaults = "{}",
};

static const Family glm4_moe_lite = {
    .name = "glm4_moe_lite",
    .attention = &mla_attention,
    .read_experts = read_deepseek_experts,
    .base = &deepseek_v3,
    .defaults = JSON({
        "vocab_size": 154880, "hidden_size": 2048, "num_hidden_layers": 47,
        "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "num_attention_heads": 20,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
        "first_k_dense_replace": 1, "intermediate_size": 10240, "moe_intermediate_size": 1536,
        "n_routed_experts": 64, "num_experts_per_tok": 4, "n_group": 1, "topk_group": 1,
        "routed_scaling_factor": 1.8}),
};

static const Family glm_moe_dsa = {
    .name = "glm_moe_dsa",
    .attention = &mla_attention,
    .read_experts = read_deepseek_experts,
    .base = &glm4_moe_lite,
    .always_interleaved = true,
    .defaults = JSON({
        "hidden_size": 6144, "num_hidden_layers": 78, "num_attention_heads": 64,
        "q_lora_rank": 2048, "first_k_dense_replace": 3, "intermediate_size": 12288,
        "moe_intermediate_size": 2048, "n_routed_experts": 256, "num_experts_per_tok": 8,
        "routed_scaling_factor": 2.5, "index_topk": 2048, "index_n_heads": 32,
        "index_head_dim": 128, "indexer_rope_interleave": true}),
};

static const Family llama = {
    .name = "llama",
    .attention = &gqa_attention,
    // As in vLLM, only layer_types can give a Llama a sliding window.
    .defaults = JSON({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
        "eos_token_id": 2, "use_sliding_window": true}),
};

static const Family qwen2 = {
    .name = "qwen2",
    .attention = &gqa_attention,
    .always_qkv_bias = true,
    .defaults = JSON({
        "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}),
};

static const Family qwen3 = {
    .name = "qwen3",
    .attention = &gqa_attention,
    .base = &qwen2,
    .head_norms = true,
    .defaults = JSON({"head_dim": 128}),
};

static const Family qwen3_moe = {
    .name = "qwen3_moe",
    .attention = &gqa_attention,
    .read_experts = read_qwen_experts,
    .base = &qwen2,
    .head_norms = true,
    .window_everywhere = true,
    .defaults = JSON({
        "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
        "num_key_value_heads": 4, "decoder_sparse_step": 1, "moe_intermediate_size": 768,
        "num_experts": 128, "num_experts_per_tok": 8}),
};
// clang-format on

static const Family *const families[] = {&deepseek_v2,   &deepseek_v3, &deepseek_v32, &kimi_k2,
                                         &glm4_moe_lite, &glm_moe_dsa, &llama,        &qwen2,
                                         &qwen3,         &qwen3_moe};

const Family *family_find(const ConfigReader *reader) {
    const char *names[COUNT_OF(families) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) names[i] = families[i]->name;
    if (!config_value(reader, "model_type")) {
        config_refuse(reader, "model_type", "is missing: this is not a Hugging Face model config");
    }
    int index = config_choice(reader, "model_type", names);
    return config_failed(reader) ? NULL : families[index];
}

const Family *family_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (string_equals(name, families[i]->name)) return families[i];
    }
    return NULL;
}

void family_add_defaults(const Family *family, json_t *config) {
    for (; family; family = family->base) {
        json_t *defaults = json_loads(family->defaults, 0, NULL);
        json_object_update_missing(config, defaults);
        json_decref(defaults);
    }
}
