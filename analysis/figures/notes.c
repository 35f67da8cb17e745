#include "analysis/figures/notes.h"

#include "analysis/report/caveats.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Stated where all points agree on them; those that vary are in the legend or the titles.
static const char *const conditions[] = {"model", "scope",      "heads",  "draft_length",
                                         "q_len", "batch_size", "context"};

// NULL if the points that have the key disagree.
static json_t *common_value(const Page *page, const char *key) {
    json_t *common = NULL;
    for (size_t i = 0; i < page->count; i++) {
        json_t *value = point_key(page->marks[i].point, key);
        if (value && common && !json_equal(common, value)) return NULL;
        if (value) common = value;
    }
    return common;
}

// 0 unless it is the same in every run.
static int64_t common_trace_count(const Page *page) {
    int64_t count = json_int_or(page->marks[0].point->result.row, "num_traces", 0);
    for (size_t i = 1; i < page->count; i++) {
        if (json_int_or(page->marks[i].point->result.row, "num_traces", 0) != count) return 0;
    }
    return count;
}

static void append_conditions(const Page *page, Names *given, Text *note) {
    json_t *keys = json_object(), *names = json_array();
    for (size_t i = 0; i < COUNT_OF(conditions); i++) {
        json_t *value = common_value(page, conditions[i]);
        bool unset = json_is_number(value) && json_number_value(value) == 0;
        if (!value || unset || string_equals(conditions[i], page->chart->x)) continue;
        json_object_set(keys, conditions[i], value);
        json_array_append_new(names, json_string(conditions[i]));
    }
    const char *device = json_string_value(common_value(page, "device_name"));
    const char *dtype = json_string_value(common_value(page, "dtype"));
    char *settings = keys_named(keys, names, WITH_SETTINGS, given);
    text_append(note, device ? device : "Several devices");
    if (dtype) text_printf(note, ", %s", dtype);
    text_printf(note, "%s%s", settings[0] ? "; " : "", settings);
    int64_t traces = common_trace_count(page);
    if (traces > 1 && !json_number_value(common_value(page, "steady_steps")))
        text_printf(note, ", %" PRId64 " traces", traces);
    text_append(note, ".");
    free(settings);
    json_decref(names);
    json_decref(keys);
}

static void append_caveats(const Page *page, const char *list, Text *note) {
    json_t *counts = json_object(), *count;
    for (size_t i = 0; i < page->count; i++) {
        const json_t *names = json_object_get(page->marks[i].point->result.row, list);
        for (size_t j = 0; j < json_array_size(names); j++)
            json_put_int(counts, name_at(names, j), json_int_or(counts, name_at(names, j), 0) + 1);
    }
    const char *name;
    json_object_foreach(counts, name, count) {
        text_printf(note, "%s%s%s", note->length ? "; " : "With ", caveat_words(name),
                    (size_t)json_integer_value(count) < page->count ? " (some runs)" : "");
    }
    json_decref(counts);
}

char *page_caveats(const Page *page) {
    Text note = {0};
    append_caveats(page, "labels", &note);
    if (page->chart->timed) append_caveats(page, "time_flags", &note);
    if (note.length) text_append(&note, ".");
    return text_take(&note);
}

static bool shows_acceptance(const Page *page) {
    return page->chart->interval && strstr(page->chart->interval, "traces");
}

bool page_has_few_traces(const Page *page) {
    for (size_t i = 0; shows_acceptance(page) && i < page->count; i++) {
        if (page->marks[i].point->few_traces) return true;
    }
    return false;
}

// Unless the figure shows tokens per round itself.
static void append_rounds_without_drafts(const Page *page, Text *note) {
    double low = INFINITY, high = 0;
    for (size_t i = 0; i < page->count; i++) {
        const ChartPoint *point = page->marks[i].point;
        if (string_equals(json_string_value(point_key(point, FIGURE_KEY)), "tokens_per_round"))
            return;
        if (!row_skips_drafts(point->result.row)) continue;
        low = fmin(low, json_real_or(point->result.row, "tokens_per_round", NAN));
        high = fmax(high, json_real_or(point->result.row, "tokens_per_round", NAN));
    }
    if (low > high) return;
    text_printf(note,
                " Acceptance leaves out rounds with no draft; in the runs that have some, a round "
                "gives %.2f",
                low);
    if (high - low >= 0.01) text_printf(note, " to %.2f", high);
    text_append(note, " tokens.");
}

static bool has_duplicates(const Page *page) {
    for (size_t i = 0; i < page->count; i++) {
        if (json_int_or(page->marks[i].point->result.row, "duplicate_traces", 0) > 0) return true;
    }
    return false;
}

static bool has_intervals(const Page *page) {
    for (size_t i = 0; i < page->count; i++) {
        if (page->marks[i].point->y.low < page->marks[i].point->y.high) return true;
    }
    return false;
}

char *page_notes(const Page *page, Names *names) {
    const Chart *chart = page->chart;
    Text note = {0};
    append_conditions(page, names, &note);
    if (chart->interval && has_intervals(page)) {
        text_printf(&note, " Bars: %g%% intervals over %s.", 100 * CONFIDENCE, chart->interval);
    } else if (string_equals(chart->interval, "repeats")) {
        text_append(&note, " No repeats, so no intervals.");
    }
    if (page_has_few_traces(page)) {
        text_printf(&note, " With fewer than %d traces%s, intervals are too narrow.",
                    TRACES_FOR_AN_INTERVAL,
                    point_key(page->marks[0].point, "category") ? " in a category" : "");
    } else if (shows_acceptance(page) && has_duplicates(page)) {
        text_append(&note, " With duplicate traces, intervals are too narrow.");
    }
    if (shows_acceptance(page)) append_rounds_without_drafts(page, &note);
    if (chart->guide_remark) text_printf(&note, " %s", chart->guide_remark);
    if (chart->remark) text_printf(&note, " %s", chart->remark);
    return text_take(&note);
}
