#include "analysis/compare/compare.h"
#include "base/words.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"

#include <string.h>

static const Flag flags[] = {
    {.name = "baseline",
     .value = "KEY=VALUE",
     .repeatable = true,
     .help = "in one store: compare each run with the one that differs from it in this"},
    {.name = "max-drop",
     .value = "SHARE",
     .help = "the drop in acceptance length to allow, as 1% or 0.01 (default 0)"},
    {.name = "alpha",
     .value = "SHARE",
     .help = "the chance of a false alarm to allow, over all pairs (default 5%)"},
    {.name = "ignore",
     .value = "SETTING",
     .repeatable = true,
     .help = "pair runs although they differ in this, such as dtype or model"},
    {.name = "details", .help = "list every position and category, not only those that changed"},
    WHERE_FLAG,
    JSON_FLAG,
    MARKDOWN_FLAG,
    LATEX_FLAG,
};

static bool flag_share(const Arguments *arguments, const char *name, double *share, Error *err) {
    const char *word = flag_text(arguments, name, NULL);
    if (!word) return true;
    bool percent = string_ends_with(word, "%");
    char *number = string_format("%.*s", (int)strlen(word) - percent, word);
    bool ok = parse_real(number, 0, 100, share, err) || error_prefix(err, "--%s", name);
    free(number);
    if (ok && percent) *share /= 100;
    if (!ok || *share < 1) return ok;
    return error_input(err, "--%s: %s is 100%% or more; write one percent as 1%% or 0.01", name,
                       word);
}

// A zeroed value is empty.
typedef struct {
    Filter baseline, where;
    const char **ignored;
    Results baselines, candidates; // one store is all candidates
    Pairs pairs;
} CompareInputs;

static bool read_ignored(const Arguments *arguments, CompareInputs *inputs, Error *err) {
    Words names = flag_words(arguments, "ignore");
    inputs->ignored = NEW(const char *, names.count + 1);
    json_t *rows = results_rows(&inputs->candidates);
    bool ok = true;
    for (size_t i = 0; ok && i < names.count; i++) {
        inputs->ignored[i] = names.items[i];
        ok = field_check_name(names.items[i], rows, err) || error_prefix(err, "--ignore");
    }
    json_decref(rows);
    return ok;
}

static bool load(const Arguments *arguments, CompareInputs *inputs, Error *err) {
    Words stores = arguments->operands;
    if ((stores.count == 1) != flag_given(arguments, "baseline")) {
        return error_input(err, "give two stores, or one store and --baseline key=value");
    }
    if (!flag_filter(arguments, "baseline", &inputs->baseline, err) ||
        !flag_filter(arguments, "where", &inputs->where, err)) {
        return false;
    }
    BuildChoice builds = {0};
    for (size_t i = 0; i < inputs->baseline.count; i++) {
        builds.all_builds |= string_equals(filter_key(&inputs->baseline, i), "build");
    }
    return (stores.count == 1 ||
            load_stores((Words){stores.items, 1}, builds, &inputs->baselines, err)) &&
           load_stores((Words){stores.items + stores.count - 1, 1}, builds, &inputs->candidates,
                       err) &&
           results_check_filter(&inputs->candidates, &inputs->baseline, err) &&
           results_check_filter(&inputs->candidates, &inputs->where, err) &&
           read_ignored(arguments, inputs, err);
}

static bool find_pairs(CompareInputs *inputs, Error *err) {
    Results chosen = results_matching(&inputs->candidates, &inputs->where);
    bool ok = inputs->baseline.count ? pairs_within(&inputs->candidates, &inputs->baseline, &chosen,
                                                    inputs->ignored, &inputs->pairs, err)
                                     : pairs_between(&inputs->baselines, &chosen, inputs->ignored,
                                                     &inputs->pairs, err);
    view_free(&chosen);
    if (!ok && json_array_size(inputs->pairs.unpaired)) {
        error_set(
            err, err->kind,
            "%s. --ignore SETTING pairs runs that differ in that setting, unless it is traces",
            err->message);
    }
    for (size_t i = 0; ok && i < json_array_size(inputs->pairs.unpaired); i++) {
        print_message("warning: %s", json_string_value(json_array_get(inputs->pairs.unpaired, i)));
    }
    return ok;
}

static void inputs_free(CompareInputs *inputs) {
    pairs_free(&inputs->pairs);
    results_free(&inputs->candidates);
    results_free(&inputs->baselines);
    free(inputs->ignored);
    filter_free(&inputs->where);
    filter_free(&inputs->baseline);
}

static Status compare(const Arguments *arguments, Error *err) {
    CompareOptions options = {.alpha = DEFAULT_ALPHA};
    CompareInputs inputs = {0};
    Comparisons all = {0};
    Format format;
    bool ok = flag_format(arguments, &format, err) &&
              flag_share(arguments, "max-drop", &options.max_drop, err) &&
              flag_share(arguments, "alpha", &options.alpha, err) &&
              (options.alpha > 0 || error_input(err, "--alpha must be above 0")) &&
              load(arguments, &inputs, err) && find_pairs(&inputs, err) &&
              compare_pairs(&inputs.pairs, options, &all, err);
    if (ok) {
        Text out = {0};
        comparisons_write(&all, format, flag_given(arguments, "details"), &out);
        print_with_warnings(&out, format, &inputs.pairs.candidates);
        text_free(&out);
    }
    Status status = ok && all.regressions ? STATUS_FINDING : status_of(ok, err);
    comparisons_free(&all);
    inputs_free(&inputs);
    return status;
}

const Command compare_command = {
    .name = "compare",
    .summary = "test whether acceptance changed, trace by trace",
    .operands = "[BASELINE] STORE",
    .min_operands = 1,
    .max_operands = 2,
    WITH_FLAGS(flags),
    .details = "With two stores, runs whose settings are equal are paired. With one, --baseline\n"
               "picks the baselines; build=NAME compares the builds that wrote to it. Runs on\n"
               "different traces are never paired, and latency is compared only on one device.\n"
               "Exits with 1 if acceptance length fell significantly beyond --max-drop.\n",
    .run = compare};
