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

static const struct {
    const char *label;
    bool (*is_tree)(const char *word);
} trees[] = {
    {"speculative_eagle_topk", is_above_one},
    {"speculative_token_tree", has_second_choice},
    {"eagle_choices", has_second_choice},
    {"use_dynamic_tree", is_on},
};

static bool refuse_trees(const Entry *entry, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(trees); i++) {
        char *word = entry_word(entry, trees[i].label);
        ok = !word || !trees[i].is_tree(word) ||
             error_input(err,
                         "%s=%.40s is a tree of drafts, and specsim replays only chains; run the "
                         "engine with one choice at each step",
                         trees[i].label, word);
        free(word);
    }
    return ok;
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
    if (name && engine_named_in(name)) stated->engine = engine_named_in(name);
    stated->quantised |= configuration && (is_quantised_by(entry, "kv_cache_dtype|cache_dtype") ||
                                           is_quantised_by(entry, "quantization|activations"));
    free(configuration);
    free(dtype);
    free(name);
    return refuse_trees(entry, err) && read_draft_length(stated, entry, err);
}
