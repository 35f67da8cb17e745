#include "analysis/figures/notes.h"

#include "analysis/figures/wording.h"

#include <inttypes.h>

// Stated where all points agree on them; those that vary are in the legend or the titles.
static const char *const conditions[] = {"model", "scope",      "heads",  "draft_length",
                                         "q_len", "batch_size", "context"};

static const struct {
    const char *label, *words;
} label_words[] = {
    {"synthetic", "synthetic weights"},
    {"scripted", "scripted acceptance"},
    {"one-rank", "one-rank share, without communication"},
    {"fewer-layers", "fewer layers than the model has"},
    {"length-only", "length-only traces"},
    {"drafter-only", "drafter-only replay"},
    {"lossy", "lossy acceptance rule"},
};

// NULL if the points that have the key disagree.
static json_t *common_value(const Page *page, const char *key) {
    json_t *common = NULL;
    for (size_t i = 0; i < page->count; i++) {
        json_t *value = json_object_get(page->marks[i].point->keys, key);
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

static void append_conditions(const Page *page, Text *note) {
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
    char *settings = keys_described(keys, names);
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

static const char *words_for(const char *label) {
    for (size_t i = 0; i < COUNT_OF(label_words); i++) {
        if (string_equals(label_words[i].label, label)) return label_words[i].words;
    }
    return label;
}

static void append_labels(const Page *page, Text *note) {
    json_t *counts = json_object(), *count;
    for (size_t i = 0; i < page->count; i++) {
        const json_t *labels = json_object_get(page->marks[i].point->result.row, "labels");
        for (size_t j = 0; j < json_array_size(labels); j++)
            json_put_int(counts, name_at(labels, j),
                         json_int_or(counts, name_at(labels, j), 0) + 1);
    }
    const char *label;
    json_object_foreach(counts, label, count) {
        text_printf(note, "%s%s%s", note->length ? "; " : "With ", words_for(label),
                    (size_t)json_integer_value(count) < page->count ? " (some runs)" : "");
    }
    if (note->length) text_append(note, ".");
    json_decref(counts);
}

static bool has_intervals(const Page *page) {
    for (size_t i = 0; i < page->count; i++) {
        if (page->marks[i].point->y.low < page->marks[i].point->y.high) return true;
    }
    return false;
}

json_t *page_notes(const Page *page) {
    Text labels = {0}, method = {0};
    append_labels(page, &labels);
    append_conditions(page, &method);
    if (page->chart->interval && has_intervals(page)) {
        text_printf(&method, " Bars: %g%% intervals over %s.", 100 * CONFIDENCE,
                    page->chart->interval);
    } else if (string_equals(page->chart->interval, "repeats")) {
        text_append(&method, " No repeats, so no intervals.");
    }
    if (page->chart->remark) text_printf(&method, " %s", page->chart->remark);
    json_t *notes = json_pack("[s s]", text_string(&labels), text_string(&method));
    text_free(&labels);
    text_free(&method);
    return notes;
}
