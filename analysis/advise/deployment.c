// The advice as arguments of `vllm serve` and of SGLang's server.
#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"

#include <math.h>

typedef struct {
    const char *drafter;
    const char *vllm_method, *sglang_algorithm; // NULL where the engine has none like it
    bool has_folder;
    bool block;           // SGLang takes its width alone
    bool sglang_adaptive; // SGLang can vary its length with the batch
} EngineNames;

static const EngineNames engine_names[] = {
    {"mtp", "mtp", "EAGLE", .sglang_adaptive = true},
    {"nextn", "mtp", "EAGLE", .has_folder = true, .sglang_adaptive = true},
    {"eagle3", "eagle3", "EAGLE3", .has_folder = true, .sglang_adaptive = true},
    {"draft_model", "draft_model", "STANDALONE", .has_folder = true},
    {"dflash", "dflash", "DFLASH", .has_folder = true, .block = true},
    {"dspark", "dspark", "DSPARK", .has_folder = true, .block = true},
    {"ngram", "ngram", NULL, .has_folder = false}, // SGLang's drafts a tree
};

typedef struct {
    int batch, draft_length;
    bool meets_target;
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
    bool limited;      // a larger one misses the target
} Recipe;

static int by_batch(const void *a, const void *b) {
    return ((const LoadChoice *)a)->batch - ((const LoadChoice *)b)->batch;
}

// The length changes halfway, by ratio, between two loads.
static void find_ranges(Recipe *recipe, LoadChoice *loads, size_t count, bool batch_is_chosen) {
    qsort(loads, count, sizeof(LoadChoice), by_batch);
    size_t met = 0;
    while (met < count && loads[met].meets_target) met++;
    recipe->limited = batch_is_chosen && met > 0 && met < count;
    if (recipe->limited) count = met;
    recipe->largest_batch = loads[count - 1].batch;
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

static void append_limit(Text *out, const Recipe *recipe, const char *flag) {
    if (recipe->limited)
        text_printf(out, "%s%s %d", out->length ? " " : "", flag, recipe->largest_batch);
}

static json_t *vllm_config(const Recipe *recipe) {
    json_t *config = json_pack("{ss}", "method", recipe->names->vllm_method);
    if (recipe->names->has_folder)
        json_put_text(config, "model", json_text_or(recipe->settings, "draft_model", ""));
    json_put_int(config, "num_speculative_tokens", recipe->longest);
    if (string_equals(recipe->names->drafter, "ngram")) {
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
    append_limit(&out, recipe, "--max-num-seqs");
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

// Where SGLang takes one length only, that is the one for the heaviest load.
static char *sglang_args(const Recipe *recipe, bool adaptive) {
    Text out = {0};
    int length = adaptive ? recipe->longest : recipe->ranges[recipe->count - 1].draft_length;
    if (length) {
        text_printf(&out, "--speculative-algorithm %s", recipe->names->sglang_algorithm);
        if (recipe->names->has_folder) {
            text_append(&out, " --speculative-draft-model-path ");
            append_shell_word(&out, json_text_or(recipe->settings, "draft_model", ""));
        }
        if (!recipe->names->block)
            text_printf(&out, " --speculative-num-steps %d --speculative-eagle-topk 1", length);
        text_printf(&out, " --speculative-num-draft-tokens %d", length + 1);
    }
    if (adaptive)
        text_append(&out, " --speculative-adaptive --speculative-adaptive-config adaptive.json");
    append_limit(&out, recipe, "--max-running-requests");
    return text_take(&out);
}

static void write_arguments(Deployment *deployment, const Recipe *recipe) {
    bool varies = recipe->count > 1, adaptive = varies && recipe->names->sglang_adaptive;
    deployment->vllm_args = vllm_args(recipe);
    if (!recipe->names->sglang_algorithm) return;
    deployment->sglang_args = sglang_args(recipe, adaptive);
    if (adaptive) deployment->sglang_adaptive_config = sglang_adaptive_config(recipe);
    if (varies && !adaptive) {
        deployment->caveat = "SGLang takes one draft length for this drafter; its line has the one "
                             "for the heaviest load.";
    } else if (varies && recipe->ranges[recipe->count - 1].draft_length == 0) {
        deployment->caveat = "In a range with no drafts an engine still runs the drafter's "
                             "catch-up, which the times at draft length 0 leave out.";
    }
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
                (LoadChoice){(int)lround(best->batch), best->draft_length, best->meets_target};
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
