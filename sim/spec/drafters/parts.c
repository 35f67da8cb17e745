#include "sim/spec/drafters/parts.h"

#include "sim/spec/faults.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

// Fails the loader, with the folder's name before the message.
PRINTF_LIKE(3)
static void draft_refuse(const Drafter *drafter, Loader *loader, const char *format, ...) {
    if (loader->failure.kind != ERROR_NONE) return;
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(&loader->failure, ERROR_INPUT, "%s: %s", drafter->setup.folder->path, cause);
}

NameScope draft_layer_scope(const Loader *loader, int index) {
    NameScope scope = {"midlayer."};
    if (index > 0 || !has_tensor(loader->checkpoint, scope.text, "input_layernorm.weight")) {
        snprintf(scope.text, sizeof scope.text, "layers.%d.", index);
    }
    return scope;
}

void draft_refuse_other_tensors(const Drafter *drafter, Loader *loader, const TapReader *reader) {
    NameScope head_norm = name_scope(draft_layer_scope(loader, 0).text, "self_attn.q_norm.weight");
    const struct {
        const char *name, *meaning;
        bool used;
    } tensors[] = {
        {"mask_hidden", "makes it P-EAGLE, which is not supported", false},
        {"prefix_gru.weight_ih_l0", "makes it Domino, which is not supported", false},
        {"fc.bias", "is not supported: fc must have no bias", false},
        {"fc_norm.0.weight", "needs fc_norm = true in an EAGLE-3 config", reader->norms_each},
        {head_norm.text, "needs Qwen3 layers, and its config gives others",
         loader->config->gqa.head_norms}};
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        if (!tensors[i].used && has_tensor(loader->checkpoint, "", tensors[i].name))
            draft_refuse(drafter, loader, "its tensor %s %s", tensors[i].name, tensors[i].meaning);
    }
}

static int taps_width(const Drafter *drafter) {
    return drafter->needs.taps.count * drafter->setup.target->config.hidden;
}

static void check_tap_count(const Drafter *drafter, Loader *loader, const char *name) {
    if (!has_tensor(loader->checkpoint, "", name) || loader->failure.kind != ERROR_NONE) return;
    const StoredTensor *tensor = checkpoint_find(loader->checkpoint, name, &loader->failure);
    int64_t width = drafter->setup.target->config.hidden;
    if (!tensor || tensor->rank != 2 || tensor->shape[1] == taps_width(drafter) ||
        tensor->shape[1] % width)
        return;
    draft_refuse(drafter, loader,
                 "%s takes %" PRId64 " taps, but %s gives %d (%s): name them in the setting taps",
                 name, tensor->shape[1] / width, drafter->needs.taps_origin,
                 drafter->needs.taps.count, numbers_text(&drafter->needs.taps).text);
}

static NameScope tap_norm_scope(const Loader *loader, int index) {
    static const char *const older[] = {"aux_norm_low.", "aux_norm_mid.", "aux_norm_high."};
    if (index < (int)COUNT_OF(older) && has_tensor(loader->checkpoint, older[index], "weight"))
        return name_scope(older[index], "");
    NameScope scope;
    snprintf(scope.text, sizeof scope.text, "fc_norm.%d.", index);
    return scope;
}

void tap_reader_place(TapReader *reader, const Drafter *drafter, Loader *loader, const char *name) {
    int count = drafter->needs.taps.count, width = drafter->setup.target->config.hidden;
    if (count == 0) {
        if (width != loader->config->hidden)
            draft_refuse(drafter, loader, "with no taps, it must be as wide as the target");
        return;
    }
    check_tap_count(drafter, loader, name);
    Matrix projection = linear_matrix("", name, loader->config->hidden, taps_width(drafter));
    reader->projection = loader_place(loader, &projection);
    if (reader->norms_whole)
        reader->whole_gain = place_gain(loader, "", "input_norm.weight", taps_width(drafter));
    for (int i = 0; reader->norms_each && i < count; i++) {
        reader->tap_gains[i] = place_gain(loader, tap_norm_scope(loader, i).text, "weight", width);
    }
}

void tap_reader_allocate(TapReader *reader, const Drafter *drafter, Pool *pool) {
    const Forward *forward = &drafter->network.forward;
    reader->taps = forward_new_view(forward, pool, forward->setup.rows, taps_width(drafter));
}

void tap_reader_run(const TapReader *reader, const Drafter *drafter, const Rows *rows,
                    const TargetStates *target) {
    const Forward *forward = &drafter->network.forward;
    int count = drafter->needs.taps.count, width = drafter->setup.target->config.hidden;
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = count ? target->taps : target->normed,
                                                  .output = count ? reader->taps : forward->update,
                                                  .from = rows->source,
                                                  .rows = rows->count,
                                                  .width = max_int(count, 1) * width});
    if (count == 0) return;
    if (reader->norms_whole)
        network_normalize(forward, reader->taps, reader->taps, reader->whole_gain, rows->count,
                          count * width);
    for (int i = 0; reader->norms_each && i < count; i++) {
        View tap = view_from(forward, reader->taps, 0, i * width);
        network_normalize(forward, tap, tap, reader->tap_gains[i], rows->count, width);
    }
    op_matmul(forward->device, &(MatmulArgs){.label = "fc",
                                             .input = reader->taps,
                                             .output = forward->update,
                                             .weight = reader->projection,
                                             .rows = rows->count});
}

void draft_tables_read(DraftTables *tables, const DraftConfig *config, const Drafter *drafter) {
    int whole = drafter->setup.folder->config.vocabulary;
    tables->vocabulary = config_int_or(&config->top, "draft_vocab_size", whole, 1, whole);
    tables->head.scale = (float)config_real_or(&config->layer, "logit_scale", 1, 1e-6, 1e6);
}

// Draft token i is the target's token i + d2t[i]. As in vLLM, a folder without d2t has zeros.
static const int32_t *place_token_map(Drafter *drafter, Loader *loader, int count) {
    int whole = loader->config->vocabulary;
    bool stored = has_tensor(loader->checkpoint, "", "d2t");
    if (!stored && count == whole) return NULL;
    int64_t *offsets = NEW(int64_t, count);
    int32_t *tokens = NEW(int32_t, count);
    bool *taken = NEW(bool, whole);
    drafter->needs.lacks_map = !stored && loader->checkpoint;
    if (stored) read_integers(loader, "", "d2t", count, offsets);
    bool ignored = has_fault(drafter->setup.spec->faults, FAULT_NO_VOCABULARY_MAP);
    for (int i = 0; i < count; i++) {
        if (offsets[i] < -i || offsets[i] >= whole - i || taken[i + offsets[i]]) {
            draft_refuse(drafter, loader,
                         "d2t[%d] is %" PRId64
                         ", but i + d2t[i] must be a token below %d, and another for each i",
                         i, offsets[i], whole);
            break;
        }
        taken[i + offsets[i]] = true;
        tokens[i] = ignored ? i : (int32_t)(i + offsets[i]);
    }
    const void *map = loader_allocate(loader, DTYPE_FP32, 1, count).data; // as wide as an int32_t
    if (loader_fills(loader))
        device_upload(loader->pool->device, (void *)map, tokens, count * sizeof *tokens);
    free(offsets);
    free(tokens);
    free(taken);
    return map;
}

// Synthetic weights share what they can.
static bool has_own(const DraftTables *tables, const Loader *loader, const char *name,
                    bool shareable) {
    return !shareable || (!tables->always_shared && has_tensor(loader->checkpoint, "", name));
}

void draft_tables_place(DraftTables *tables, Drafter *drafter, Loader *loader) {
    const Model *target = drafter->setup.target;
    const ModelConfig *config = loader->config;
    bool as_wide = config->hidden == target->config.hidden;
    tables->embedding = target->embedding;
    tables->head.weight = target->head;
    if (has_own(tables, loader, "embed_tokens.weight", as_wide)) {
        tables->embedding = place_table(loader, "", "embed_tokens.weight", false);
    }
    if (has_own(tables, loader, "lm_head.weight",
                as_wide && tables->vocabulary == config->vocabulary)) {
        Matrix head = linear_matrix("", "lm_head.weight", tables->vocabulary, config->hidden);
        head.parts[0].kept_rows = config->head_rows;
        head.role = ROLE_PLAIN;
        tables->head.weight = loader_place(loader, &head);
    }
    tables->head.token_of = place_token_map(drafter, loader, tables->vocabulary);
}
