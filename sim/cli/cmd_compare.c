#include "analysis/compare/engines.h"
#include "analysis/compare/pairing.h"
#include "base/file.h"
#include "base/words.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"

#include <string.h>

static const Flag flags[] = {
    {.name = "baseline",
     .value = "KEY=VALUE",
     .repeatable = true,
     .help = "in one store: compare each run with the one that differs from it in this"},
    {.name = "max-drop", .value = "SHARE", .help = "the drop to allow, as 1% or 0.01 (default 0)"},
    {.name = "alpha",
     .value = "SHARE",
     .help = "the chance of a false alarm to allow, over all pairs (default 5%)"},
    {.name = "ignore",
     .value = "SETTING",
     .repeatable = true,
     .help = "pair runs although they differ in this, such as dtype or model"},
    {.name = "fail-on-missing",
     .help = "exit with 1 if a baseline has no candidate, or the reverse"},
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
    size_t missing; // runs with no partner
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
            load_whole_store(stores.items[0], builds, &inputs->baselines, err)) &&
           load_whole_store(stores.items[stores.count - 1], builds, &inputs->candidates, err) &&
           results_check_filter(&inputs->candidates, &inputs->baseline, err) &&
           results_check_filter(&inputs->candidates, &inputs->where, err) &&
           read_ignored(arguments, inputs, err);
}

// --where excuses the baselines of the candidates that it leaves out.
static void name_orphans(CompareInputs *inputs) {
    json_t *may_differ = json_pack("{sb sb}", "build", true, "id", true);
    for (size_t i = 0; inputs->ignored[i]; i++) json_put_bool(may_differ, inputs->ignored[i], true);
    for (size_t i = 0; i < inputs->baseline.count; i++)
        json_put_bool(may_differ, filter_key(&inputs->baseline, i), true);
    json_t *fields =
        varying_fields(inputs->baseline.count ? &inputs->candidates : &inputs->baselines);
    for (size_t i = 0; i < inputs->pairs.orphans.count; i++) {
        const Result *orphan = &inputs->pairs.orphans.items[i];
        if (!filter_accepts_but_for(&inputs->where, orphan->row, may_differ)) continue;
        Text name = {0};
        result_describe(orphan, fields, &name);
        print_message("warning: the baseline %s has no candidate", text_string(&name));
        text_free(&name);
        inputs->missing++;
    }
    json_decref(fields);
    json_decref(may_differ);
}

// Where the newest build's run is missing from a store, an earlier build's stands in for it.
static void name_earlier_builds(CompareInputs *inputs) {
    const Results *candidates = &inputs->pairs.candidates;
    const Result *newest = candidates->items;
    for (size_t i = 0; i < candidates->count; i++) {
        if (json_real_or(candidates->items[i].run.identity, "stored_unix_s", 0) >
            json_real_or(newest->run.identity, "stored_unix_s", 0))
            newest = &candidates->items[i];
    }
    size_t earlier = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        earlier += results_share(&candidates->items[i], newest, "device_name") &&
                   !results_share(&candidates->items[i], newest, "build");
    }
    if (earlier == 0) return;
    print_message("warning: the newest build, %s, is missing for %zu of the candidates, which come "
                  "from earlier ones",
                  json_text_or(newest->row, "build", ""), earlier);
    inputs->missing += earlier;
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
    if (!ok) return false;
    inputs->missing = json_array_size(inputs->pairs.unpaired);
    for (size_t i = 0; i < inputs->missing; i++)
        print_message("warning: %s", json_string_value(json_array_get(inputs->pairs.unpaired, i)));
    name_orphans(inputs);
    if (inputs->baseline.count == 0) name_earlier_builds(inputs);
    return true;
}

static void inputs_free(CompareInputs *inputs) {
    pairs_free(&inputs->pairs);
    results_free(&inputs->candidates);
    results_free(&inputs->baselines);
    free(inputs->ignored);
    filter_free(&inputs->where);
    filter_free(&inputs->baseline);
}

static Status conclude(const Arguments *arguments, const Comparisons *all, Format format,
                       size_t missing) {
    Text out = {0};
    comparisons_write(all, format, flag_given(arguments, "details"), &out);
    print_text(&out);
    text_clear(&out);
    if (format_is_for_programs(format)) comparisons_warn(all, &out);
    print_messages(&out);
    text_free(&out);
    bool incomplete = missing && flag_given(arguments, "fail-on-missing");
    if (incomplete) {
        print_message("--fail-on-missing: %s with no partner: %zu",
                      all->items->of_engines ? "traces" : "runs", missing);
    }
    return incomplete || all->regressions ? STATUS_FINDING : STATUS_OK;
}

static Status compare_stores(const Arguments *arguments, CompareOptions options, Format format,
                             Error *err) {
    CompareInputs inputs = {0};
    Comparisons all = {0};
    bool ok = load(arguments, &inputs, err) && find_pairs(&inputs, err) &&
              compare_pairs(&inputs.pairs, options, &all, err);
    Status status = ok ? conclude(arguments, &all, format, inputs.missing) : status_of(ok, err);
    comparisons_free(&all);
    inputs_free(&inputs);
    return status;
}

static bool is_recording(const char *path) {
    return file_exists(path) && !string_ends_with(path, ".h5") && !string_ends_with(path, ".ini");
}

static Status compare_recordings(const Arguments *arguments, CompareOptions options, Format format,
                                 Error *err) {
    static const char *const for_stores[] = {"baseline", "ignore", "where"};
    const char *const *paths = arguments->operands.items;
    bool ok = (!folder_exists(paths[0]) && !folder_exists(paths[1])) ||
              error_input(err, "give two stores or two files of traces; 'specsim diagnose' checks "
                               "an engine against a replay");
    for (size_t i = 0; ok && i < COUNT_OF(for_stores); i++) {
        ok = !flag_given(arguments, for_stores[i]) ||
             error_input(err, "--%s needs a store, not a file of traces", for_stores[i]);
    }
    EngineComparison result = {0};
    ok = ok && compare_engines(paths, options, &result, err);
    for (size_t i = 0; ok && i < json_array_size(result.warnings); i++) {
        print_message("warning: %s", json_string_value(json_array_get(result.warnings, i)));
    }
    Status status =
        ok ? conclude(arguments, &result.all, format, result.missing) : status_of(ok, err);
    engine_comparison_free(&result);
    return status;
}

static Status compare(const Arguments *arguments, Error *err) {
    CompareOptions options = {.alpha = DEFAULT_ALPHA};
    Format format;
    bool ok = flag_format(arguments, &format, err) &&
              flag_share(arguments, "max-drop", &options.max_drop, err) &&
              flag_share(arguments, "alpha", &options.alpha, err) &&
              (options.alpha > 0 || error_input(err, "--alpha must be above 0"));
    if (!ok) return status_of(ok, err);
    Words paths = arguments->operands;
    bool recorded =
        paths.count == 2 && (is_recording(paths.items[0]) || is_recording(paths.items[1]));
    return (recorded ? compare_recordings : compare_stores)(arguments, options, format, err);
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
               "Two files of traces with an engine's counts, as from 'record --endpoint', are\n"
               "compared with no model: paired where the text is the same, else unpaired.\n"
               "Exits with 1 if acceptance length or tokens per round fell significantly beyond\n"
               "--max-drop, and with 2 if a run's file is damaged.\n",
    .run = compare};
