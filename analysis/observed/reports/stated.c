#include "analysis/observed/reports/stated.h"

#include <math.h>
#include <string.h>

// An entry with one of these gives the engine's own dtype, and not some tensor's.
#define CONFIGURATION "speculative_config|speculative_algorithm|accepted_per_position"

static const struct {
    const char *labels;
    int bonus; // 1 if it counts the target's own token
} draft_lengths[] = {
    {"num_spec_tokens|num_speculative_tokens|Number of speculative tokens|max_draft_len", 0},
    {"speculative_num_draft_tokens", 1},
    {"speculative_num_steps", 0},
};

static bool is_above_one(const char *word) {
    return strtod(word, NULL) > 1;
}

// A chain is [(0,), (0, 0)].
static bool has_second_choice(const char *word) {
    return *word == '[' && strpbrk(word, "123456789");
}

static bool is_on(const char *word) {
    return strcasecmp(word, "true") == 0;
}

static bool is_list(const char *word) {
    return *word == '[';
}

// The settings with which a round is not one chain of a fixed length.
static const struct {
    const char *label;
    bool (*is_set)(const char *word);
    bool is_tree; // or else the length varies
} round_shapes[] = {
    {"speculative_eagle_topk", is_above_one, true},
    {"speculative_token_tree", has_second_choice, true},
    {"eagle_choices", has_second_choice, true},
    {"use_dynamic_tree", is_on, true},
    {"speculative_adaptive", is_on, false},
    {"enable_adaptive_verification", is_on, false},
    {"num_speculative_tokens_per_batch_size", is_list, false},
};

static bool read_round_shape(Stated *stated, const Entry *entry, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(round_shapes); i++) {
        const char *label = round_shapes[i].label;
        char *word = entry_word(entry, label);
        bool is_set = word && round_shapes[i].is_set(word);
        if (is_set) stated->varying_length = label;
        ok = !is_set || !round_shapes[i].is_tree ||
             error_input(err,
                         "%s=%.40s is a tree of drafts, and specsim replays only chains; run the "
                         "engine with one choice at each step",
                         label, word);
        free(word);
    }
    return ok;
}

// Both engines also run an MTP layer as "eagle", so that name says nothing.
static void read_drafter(Stated *stated, const Entry *entry) {
    static const char *const methods[][2] = {
        {"mtp", "mtp"},       {"deepseek_mtp", "mtp"},        {"NEXTN", "mtp"},
        {"eagle3", "eagle3"}, {"dflash", "dflash"},           {"dspark", "dspark"},
        {"ngram", "ngram"},   {"draft_model", "draft_model"}, {"STANDALONE", "draft_model"}};
    char *word = entry_word(entry, "speculative_algorithm|method");
    for (size_t i = 0; word && i < COUNT_OF(methods); i++) {
        if (strcasecmp(word, methods[i][0]) == 0) stated->drafter = methods[i][1];
    }
    free(word);
}

static bool read_draft_length(Stated *stated, const Entry *entry, Error *err) {
    for (size_t i = 0; i < COUNT_OF(draft_lengths); i++) {
        json_t *value = entry_find(entry, draft_lengths[i].labels, WANT_NUMBER).value;
        double length = json_number_value(value) - draft_lengths[i].bonus;
        json_decref(value);
        if (length < 1 || length != floor(length)) continue;
        if (length > MAX_OBSERVED_DRAFTS) {
            return error_input(err, "%.0f drafts a round are above the limit of %d", length,
                               MAX_OBSERVED_DRAFTS);
        }
        // SGLang's steps are the draft length of some drafters only.
        if (stated->draft_length && i == COUNT_OF(draft_lengths) - 1) break;
        if (stated->draft_length && stated->draft_length != length && !draft_lengths[i].bonus) {
            return error_input(err, "a draft length of %.0f, after one of %d; keep one run", length,
                               stated->draft_length);
        }
        stated->draft_length = (int)length;
        break;
    }
    return true;
}

static bool is_quantised_by(const Entry *entry, const char *labels) {
    char *word = entry_word(entry, labels);
    bool quantised = word && !string_equals(word, "auto") && !string_equals(word, "None");
    free(word);
    return quantised;
}

bool stated_add_entry(Stated *stated, const Entry *entry, Error *err) {
    char *configuration = entry_word(entry, CONFIGURATION);
    char *dtype = entry_word(entry, configuration ? "engine_dtype|dtype" : "engine_dtype");
    char *name = entry->fields ? entry_word(entry, "engine|system_fingerprint") : NULL;
    if (dtype) stated_set_dtype(stated, dtype);
    if (configuration) read_drafter(stated, entry);
    if (name && engine_named_in(name)) stated->engine = engine_named_in(name);
    stated->quantised |= configuration && (is_quantised_by(entry, "kv_cache_dtype|cache_dtype") ||
                                           is_quantised_by(entry, "quantization|activations"));
    free(configuration);
    free(dtype);
    free(name);
    return read_round_shape(stated, entry, err) && read_draft_length(stated, entry, err);
}
