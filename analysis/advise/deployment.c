// The advice as arguments of `vllm serve` and of SGLang's server.
#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"

#include <math.h>

// SGLang lowers its limit to this as soon as it speculates.
enum { SGLANG_DEFAULT_REQUESTS = 48 };

// How SGLang is told the draft length.
typedef enum { SGLANG_STEPS, SGLANG_VERIFIED_TOKENS, SGLANG_DSPARK_BLOCK } SglangLength;

typedef struct {
    const char *drafter;
    const char *vllm_method, *sglang_algorithm; // NULL where the engine has none like it
    bool has_folder;
    SglangLength sglang_length;
    bool sglang_eagle; // it can vary its length with the batch, and sample its drafts on request
    const char *caveat;
} EngineNames;

static const EngineNames engine_names[] = {
    {"mtp", "mtp", "EAGLE", .sglang_eagle = true},
    {"nextn", "mtp", "EAGLE", .has_folder = true, .sglang_eagle = true,
     .caveat = "vLLM cannot load SGLang's export of an MTP layer. With one, leave \"model\" out, "
               "and vLLM takes the target's own layer."},
    {"eagle3", "eagle3", "EAGLE3", .has_folder = true, .sglang_eagle = true},
    {"draft_model", "draft_model", "STANDALONE", .has_folder = true},
    {"dflash", "dflash", "DFLASH", .has_folder = true, .sglang_length = SGLANG_VERIFIED_TOKENS},
    {"dspark", "dspark", "DSPARK", .has_folder = true, .sglang_length = SGLANG_DSPARK_BLOCK},
    {"ngram", "ngram", NULL, .has_folder = false}, // SGLang's drafts a tree
};

typedef struct {
    int batch, draft_length;
    bool meets_target;
    int batch_size; // the setting: the most that could run at once
} LoadChoice;

// One draft length, from this batch size up to the next range's.
typedef struct {
    int from, draft_length;
} LengthRange;

typedef struct {
    const EngineNames *names;
    const json_t *settings;
    LengthRange *ranges;
    size_t count;
    int longest;
    int largest_batch; // that was timed and is advised
    int limit;         // on the batch, where the advice rests on one; else 0
} Recipe;

static int by_batch(const void *a, const void *b) {
    return ((const LoadChoice *)a)->batch - ((const LoadChoice *)b)->batch;
}

// The length changes halfway, by ratio, between two loads.
static void find_ranges(Recipe *recipe, LoadChoice *loads, size_t count, bool batch_is_chosen) {
    qsort(loads, count, sizeof(LoadChoice), by_batch);
    size_t met = 0;
    while (met < count && loads[met].meets_target) met++;
    bool larger_misses = batch_is_chosen && met > 0 && met < count;
    if (larger_misses) count = met;
    recipe->largest_batch = loads[count - 1].batch;
    if (larger_misses) recipe->limit = recipe->largest_batch;
    if (!batch_is_chosen) recipe->limit = loads[count - 1].batch_size;
    recipe->ranges = NEW(LengthRange, count);
    for (size_t i = 0; i < count; i++) {
        int length = loads[i].draft_length;
        if (i > 0 && (loads[i].batch == loads[i - 1].batch ||
                      length == recipe->ranges[recipe->count - 1].draft_length))
            continue;
        int from = i ? (int)sqrt((double)loads[i - 1].batch * loads[i].batch) + 1 : 1;
        recipe->ranges[recipe->count++] = (LengthRange){from, length};
        recipe->longest = max_int(recipe->longest, length);
    }
}

static void append_shell_word(Text *out, const char *word) {
    text_append(out, "'");
    for (; *word; word++)
        *word == '\'' ? text_append(out, "'\\''") : text_append_bytes(out, word, 1);
    text_append(out, "'");
}

static void append_limit(Text *out, const char *flag, int limit) {
    if (limit) text_printf(out, "%s%s %d", out->length ? " " : "", flag, limit);
}

static bool has_setting(const Recipe *recipe, const char *name, const char *value) {
    return string_equals(json_text_or(recipe->settings, name, ""), value);
}

static bool is_ngram(const Recipe *recipe) {
    return string_equals(recipe->names->drafter, "ngram");
}

static bool samples_drafts(const Recipe *recipe) {
    return !is_ngram(recipe) && (has_setting(recipe, "acceptance", "rejection") ||
                                 has_setting(recipe, "acceptance", "block"));
}

static bool verifies_blocks(const Recipe *recipe) {
    return samples_drafts(recipe) && has_setting(recipe, "acceptance", "block");
}

static json_t *vllm_config(const Recipe *recipe) {
    json_t *config = json_pack("{ss}", "method", recipe->names->vllm_method);
    if (recipe->names->has_folder)
        json_put_text(config, "model", json_text_or(recipe->settings, "draft_model", ""));
    json_put_int(config, "num_speculative_tokens", recipe->longest);
    if (samples_drafts(recipe)) json_put_text(config, "draft_sample_method", "probabilistic");
    if (verifies_blocks(recipe)) json_put_text(config, "rejection_sample_method", "block");
    if (is_ngram(recipe)) {
        json_put_int(config, "prompt_lookup_min", json_int_or(recipe->settings, "ngram_min", 1));
        json_put_int(config, "prompt_lookup_max", json_int_or(recipe->settings, "ngram_max", 1));
    }
    if (recipe->count == 1) return config;
    json_t *ranges = json_array();
    for (size_t i = 0; i < recipe->count; i++) {
        const LengthRange *range = &recipe->ranges[i];
        int to = i + 1 < recipe->count ? range[1].from - 1 : recipe->largest_batch;
        json_array_append_new(ranges, json_pack("[iii]", range->from, to, range->draft_length));
    }
    json_object_set_new(config, "num_speculative_tokens_per_batch_size", ranges);
    return config;
}

static char *json_text(json_t *value) {
    char *text = json_dumps(value, 0);
    json_decref(value);
    return text;
}

static char *vllm_args(const Recipe *recipe) {
    Text out = {0};
    if (recipe->longest) {
        char *config = json_text(vllm_config(recipe));
        text_append(&out, "--speculative-config ");
        append_shell_word(&out, config ? config : "");
        free(config);
    }
    append_limit(&out, "--max-num-seqs", recipe->limit);
    return text_take(&out);
}

// Each key is the batch size from which its entry holds.
static char *sglang_adaptive_config(const Recipe *recipe) {
    json_t *config = json_object();
    for (size_t i = 0; i < recipe->count; i++) {
        char *from = string_format("%d", recipe->ranges[i].from);
        json_object_set_new(config, from,
                            json_pack("{s[i]}", "candidate_steps", recipe->ranges[i].draft_length));
        free(from);
    }
    return json_text(config);
}

static void append_sglang_drafter(Text *out, const Recipe *recipe, int length) {
    const EngineNames *names = recipe->names;
    text_printf(out, "--speculative-algorithm %s", names->sglang_algorithm);
    if (names->has_folder) {
        text_append(out, " --speculative-draft-model-path ");
        append_shell_word(out, json_text_or(recipe->settings, "draft_model", ""));
    }
    if (names->sglang_length == SGLANG_STEPS)
        text_printf(out, " --speculative-num-steps %d --speculative-eagle-topk 1", length);
    // Without it, SGLang refuses any length but the checkpoint's own.
    if (names->sglang_length == SGLANG_DSPARK_BLOCK)
        text_printf(out, " --speculative-dspark-block-size %d", length);
    text_printf(out, " --speculative-num-draft-tokens %d", length + 1);
    if (samples_drafts(recipe) && names->sglang_eagle)
        text_append(out, " --speculative-use-rejection-sampling");
    if (verifies_blocks(recipe) && (names->sglang_eagle || names->sglang_length != SGLANG_STEPS))
        text_append(out, " --speculative-use-block-verification");
}

// Where SGLang takes one length only, that is the one for the heaviest load.
static char *sglang_args(const Recipe *recipe, bool adaptive) {
    Text out = {0};
    int length = adaptive ? recipe->longest : recipe->ranges[recipe->count - 1].draft_length;
    if (length) append_sglang_drafter(&out, recipe, length);
    if (adaptive)
        text_append(&out, " --speculative-adaptive --speculative-adaptive-config adaptive.json");
    bool raised = !recipe->limit && length && recipe->largest_batch > SGLANG_DEFAULT_REQUESTS;
    append_limit(&out, "--max-running-requests", raised ? recipe->largest_batch : recipe->limit);
    return text_take(&out);
}

// Where an engine that is given the arguments would not do what was measured.
static json_t *list_caveats(const Recipe *recipe) {
    const EngineNames *names = recipe->names;
    const json_t *settings = recipe->settings;
    bool varies = recipe->count > 1;
    const struct {
        bool applies;
        const char *sentence;
    } caveats[] = {
        {names->caveat != NULL, names->caveat},
        {varies && names->sglang_algorithm && !names->sglang_eagle,
         "SGLang takes one draft length for this drafter; its line has the one for the heaviest "
         "load."},
        {varies && recipe->ranges[recipe->count - 1].draft_length == 0 && !is_ngram(recipe),
         "In a range with no drafts an engine still runs the drafter's catch-up, which the times "
         "at draft length 0 leave out."},
        {is_ngram(recipe) && !has_setting(recipe, "engine", "vllm"),
         "vLLM takes the latest match and always drafts; for its acceptance and times, scan with "
         "engine = vllm."},
        {samples_drafts(recipe) && string_equals(names->drafter, "draft_model"),
         "SGLang cannot sample a second model's drafts, so its acceptance will differ."},
        {has_setting(recipe, "acceptance", "typical") ||
             has_setting(recipe, "acceptance", "relaxed"),
         "Acceptance is from a lossy rule, which these arguments do not set."},
        {json_real_or(settings, "draft_confidence", 0) > 0,
         "Acceptance is from runs with draft_confidence, which these arguments do not set."},
        {json_object_get(settings, "taps") && !has_setting(recipe, "taps", "auto"),
         "Acceptance is from runs with the setting taps; the engines read theirs from the "
         "drafter's config.json."},
    };
    json_t *sentences = json_array();
    for (size_t i = 0; recipe->longest && i < COUNT_OF(caveats); i++) {
        if (caveats[i].applies) json_array_append_new(sentences, json_string(caveats[i].sentence));
    }
    return sentences;
}

static void write_arguments(Deployment *deployment, const Recipe *recipe) {
    bool adaptive = recipe->count > 1 && recipe->names->sglang_eagle;
    deployment->vllm_args = vllm_args(recipe);
    deployment->caveats = list_caveats(recipe);
    if (recipe->names->sglang_algorithm) deployment->sglang_args = sglang_args(recipe, adaptive);
    if (adaptive) deployment->sglang_adaptive_config = sglang_adaptive_config(recipe);
}

static void deploy(const Advice *advice, Deployment *deployment, LoadChoice *loads, size_t count) {
    // The drafter to serve is the one whose acceptance was measured, not the shape that was timed.
    Recipe recipe = {.settings = advice->scenarios[deployment->first_scenario].acceptance->row};
    for (size_t i = 0; i < COUNT_OF(engine_names); i++) {
        if (string_equals(engine_names[i].drafter, json_text_or(recipe.settings, "drafter", "")))
            recipe.names = &engine_names[i];
    }
    if (!recipe.names) return;
    find_ranges(&recipe, loads, count, !advice->options->served_percentile);
    write_arguments(deployment, &recipe);
    free(recipe.ranges);
}

void advice_deploy(Advice *advice) {
    Results examples = advice_examples(advice);
    Pairing pairing =
        pairing_new(&examples, &examples, NAMES("draft_length", "batch_size", "request_rate"));
    pairing_require(&pairing, "device_name");
    advice->deployments = NEW(Deployment, advice->count);
    LoadChoice *loads = NEW(LoadChoice, advice->count);
    bool *placed = NEW(bool, advice->count);
    for (size_t first = 0; first < advice->count; first++) {
        if (placed[first]) continue;
        size_t count = 0;
        Partners alike = pairing_partners(&pairing, first);
        for (size_t n = 0; n < alike.count; n++) {
            size_t i = alike.items[n];
            if (placed[i]) continue;
            placed[i] = true;
            Scenario *scenario = &advice->scenarios[i];
            const Prediction *best = &scenario->predictions[scenario->best];
            scenario->deployment = advice->deployment_count;
            loads[count++] =
                (LoadChoice){(int)lround(best->batch), best->draft_length, best->meets_target,
                             (int)json_int_or(scenario_example(scenario)->row, "batch_size", 0)};
        }
        Deployment *deployment = &advice->deployments[advice->deployment_count++];
        deployment->first_scenario = first;
        deploy(advice, deployment, loads, count);
    }
    free(placed);
    free(loads);
    pairing_free(&pairing);
    view_free(&examples);
}
