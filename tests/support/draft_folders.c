#include "tests/support/draft_folders.h"

#include "sim/spec/drafters/folder.h"
#include "tests/support/scratch.h"

#define LAYERS(...)                                                                                \
    "{\"intermediate_size\": 16, \"num_hidden_layers\": 2, \"num_attention_heads\": 2,"            \
    "\"num_key_value_heads\": 1, \"head_dim\": 8, " #__VA_ARGS__ "}"

// Between them: a window, causal layers and others, MLA, and both of DSpark's heads.
// clang-format off
static const struct {
    const char *config;
    bool reduced; // its head lacks the target's last token
} made_up[DRAFTER_KINDS] = {
    [DRAFTER_EAGLE3] = {.reduced = true, .config = LAYERS(
        "architectures": ["LlamaForCausalLMEagle3"], "eagle_aux_hidden_state_layer_ids": [0, 1],
        "layer_types": ["full_attention", "sliding_attention"], "sliding_window": 5)},
    [DRAFTER_DFLASH] = {.reduced = true, .config = LAYERS(
        "architectures": ["DFlashDraftModel"], "mask_token_id": 2, "target_layer_ids": [0],
        "layer_types": ["full_attention", "sliding_attention"], "use_sliding_window": true,
        "sliding_window": 5)},
    [DRAFTER_DSPARK] = {.config = LAYERS(
        "architectures": ["K3DSparkModel"], "mask_token_id": 2, "target_layer_ids": [0],
        "q_lora_rank": 8, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8,
        "v_head_dim": 8, "markov_rank": 8, "enable_confidence_head": true)}};
// clang-format on

static const char *write_config(const ModelConfig *target, DrafterKind kind, int number) {
    const char *path = scratch_path(keep_until_exit(string_format("drafter-%d.json", number)));
    json_t *config = json_loads(made_up[kind].config, 0, NULL);
    json_put_int(config, "hidden_size", target->hidden);
    json_put_int(config, "vocab_size", target->vocabulary);
    json_put_int(config, "draft_vocab_size", target->vocabulary - made_up[kind].reduced);
    cr_assert_eq(json_dump_file(config, path, 0), 0);
    json_decref(config);
    return path;
}

Model *draft_folder_for(const Model *target, DrafterKind kind) {
    static Model folders[32];
    static int count;
    SpecOptions spec = {.draft_length = 1, .drafter = kind};
    if (!drafter_has(&spec, TRAIT_FOLDER)) return NULL;
    cr_assert_lt(count, (int)COUNT_OF(folders));
    Model like = *target;
    const char *path = target->path;
    if (made_up[kind].config) {
        like.options.weights = WEIGHTS_SYNTHETIC;
        path = write_config(&target->config, kind, count);
    }
    Error err = {0};
    assert_ok(draft_folder_open(&folders[count], path, &spec, &like, &err), err);
    return &folders[count++];
}
