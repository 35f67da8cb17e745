#include "analysis/observed/reports/prometheus.h"

#include "base/words.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_:."
// `specsim record --endpoint` heads its scrapes so.
#define MARK_BEFORE "# specsim scrape: before"
#define MARK_AFTER "# specsim scrape: after"

typedef enum {
    COUNTER_ROUNDS,
    COUNTER_DRAFTED,
    COUNTER_VERIFIED,
    COUNTER_ACCEPTED,
    COUNTER_ACCEPTED_AT, // by position
    COUNTER_EMITTED,     // accepted and bonus tokens
    COUNTER_GENERATED,   // those, and the first token of every request
    COUNTER_REQUESTS,
    COUNTER_KINDS,
} CounterKind;

static const struct {
    const char *ending; // of the name, with '_' for any punctuation and without "_total"
    CounterKind kind;
    const char *position; // the label
} counters[] = {
    {"spec_decode_num_drafts", COUNTER_ROUNDS, NULL},
    {"spec_decode_num_draft_tokens", COUNTER_DRAFTED, NULL},
    {"spec_decode_num_verified_tokens", COUNTER_VERIFIED, NULL},
    {"spec_decode_num_accepted_tokens", COUNTER_ACCEPTED, NULL},
    {"spec_decode_num_accepted_tokens_per_pos", COUNTER_ACCEPTED_AT, "position"},
    {"spec_decode_num_emitted_tokens", COUNTER_EMITTED, NULL},
    {"trtllm_spec_decode_drafted_tokens", COUNTER_ROUNDS, "token_position"}, // the first is in all
    {"trtllm_spec_decode_accepted_tokens", COUNTER_ACCEPTED_AT, "token_position"},
    {"sglang_spec_verify_calls", COUNTER_ROUNDS, NULL},
    {"sglang_generation_tokens", COUNTER_GENERATED, NULL},
    {"sglang_num_requests", COUNTER_REQUESTS, NULL},
};

typedef struct {
    double values[COUNTER_KINDS];
} CounterSet;

// A counter with one set of labels.
typedef struct {
    CounterKind kind;
    int position;
    char *source;
    double last;
    size_t samples;
    bool awaits_after; // its last sample was marked as before
} CounterSeries;

struct Scrapes {
    ScrapeRule rule;
    CounterSeries *series;
    CounterSet *sets; // by interval
    size_t series_capacity, sets_capacity;
    json_t *series_indices, *interval_indices;
    Sums sums;
    bool has[COUNTER_KINDS];
    size_t marks;
    bool before; // the last mark
    char *model;
};

Scrapes *scrapes_new(ScrapeRule rule) {
    Scrapes *scrapes = NEW(Scrapes, 1);
    *scrapes =
        (Scrapes){.rule = rule, .series_indices = json_object(), .interval_indices = json_object()};
    return scrapes;
}

// The row of `counters`, or -1.
static int counter_named(const char *start, size_t length) {
    char *name = string_format("%.*s", (int)length, start);
    for (char *letter = name; *letter; letter++) {
        if (!isalnum((unsigned char)*letter)) *letter = '_';
    }
    if (string_ends_with(name, "_total")) name[length - strlen("_total")] = '\0';
    int row = (int)COUNT_OF(counters) - 1;
    while (row >= 0 && !string_ends_with(name, counters[row].ending)) row--;
    free(name);
    return row;
}

// The end of a quoted value that starts at `text`, or of the text.
static const char *closing_quote(const char *text) {
    while (*text && *text != '"') text += text[0] == '\\' && text[1] ? 2 : 1;
    return text;
}

// Reads `{name="value",...}` into `labels`, and returns what follows it, or NULL.
static const char *read_labels(const char *text, json_t *labels) {
    if (*text != '{') return text;
    for (text++; *(text += strspn(text, ", ")) != '}';) {
        size_t name_length = strcspn(text, "=");
        if (!string_starts_with(text + name_length, "=\"")) return NULL;
        const char *value = text + name_length + 2, *end = closing_quote(value);
        if (!*end) return NULL;
        char *name = string_format("%.*s", (int)name_length, text);
        json_object_set_new_nocheck(labels, name,
                                    json_stringn_nocheck(value, (size_t)(end - value)));
        free(name);
        text = end + 1;
    }
    return text + 1;
}

// The labels that tell one engine from another.
static char *source_of(json_t *labels) {
    static const char *const others[] = {"model_name", "position", "token_position",
                                         "is_streaming"};
    for (size_t i = 0; i < COUNT_OF(others); i++) json_object_del(labels, others[i]);
    Text source = {0};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, name, value) {
        text_printf(&source, "%s%s=\"%s\"", source.length ? "," : "", name,
                    json_string_value(value));
    }
    return text_take(&source);
}

// The index that `key` has, or else the next one.
static size_t index_of(json_t *indices, const char *key) {
    int64_t next = (int64_t)json_object_size(indices), index = json_int_or(indices, key, next);
    if (index == next) json_object_set_new_nocheck(indices, key, json_integer(next));
    return (size_t)index;
}

static void count(Scrapes *scrapes, const CounterSeries *series, size_t scrape, double amount) {
    Intervals *intervals = &scrapes->sums.intervals;
    char *key = string_format("%zu %s", scrape, series->source);
    size_t index = index_of(scrapes->interval_indices, key);
    if (index == intervals->count) {
        char *name = string_format("up to scrape %zu", scrape);
        char *replica =
            string_format("replica %zu%s%s", scrape, *series->source ? " " : "", series->source);
        bool of_replica = scrapes->rule == SCRAPES_SUM && !scrapes->marks;
        intervals_add(intervals, of_replica ? replica : series->source, name);
        scrapes->sets = grow(scrapes->sets, &scrapes->sets_capacity, index + 1, sizeof(CounterSet));
        scrapes->sets[index] = (CounterSet){0};
        free(replica);
        free(name);
    }
    free(key);
    scrapes->sets[index].values[series->kind] += amount;
    if (series->kind != COUNTER_ACCEPTED_AT) return;
    Totals *totals = &scrapes->sums.totals;
    totals->at[series->position] += amount;
    totals->positions = max_int(totals->positions, series->position + 1);
}

static bool add_sample(Scrapes *scrapes, CounterSeries *series, double value, Error *err) {
    double rise = value - series->last;
    series->samples++;
    series->last = value;
    if (scrapes->marks && scrapes->before) {
        // Without its closing scrape, a recording that was killed ends where the next begins.
        if (series->awaits_after && rise >= 0) count(scrapes, series, scrapes->marks, rise);
    } else if (!scrapes->marks && scrapes->rule == SCRAPES_SUM) {
        count(scrapes, series, series->samples, value);
    } else if (rise < 0) {
        return error_input(err, "the counter fell since the scrape before: the server restarted, "
                                "or the scrapes are out of order; if they are of several "
                                "replicas, give --scrapes sum");
    } else if (scrapes->marks || series->samples > 1) {
        count(scrapes, series, scrapes->marks ? scrapes->marks : series->samples, rise);
    }
    series->awaits_after = scrapes->before;
    return true;
}

static bool check_model(Scrapes *scrapes, const char *model, Error *err) {
    if (!scrapes->model) scrapes->model = string_copy(model);
    return string_equals(scrapes->model, model) ||
           error_input(err, "counters of two models, '%.80s' and '%.80s'; keep the lines of one",
                       scrapes->model, model);
}

// `key` is the name and the labels.
static bool read_sample(Scrapes *scrapes, int row, const char *key, json_t *labels,
                        const char *number, Error *err) {
    const char *label = counters[row].position;
    int64_t position = 0;
    double value = 0;
    if (!parse_real(number, 0, MAX_OBSERVED_COUNT, &value, err) ||
        !check_model(scrapes, json_text_or(labels, "model_name", ""), err)) {
        return false;
    }
    if (label &&
        !parse_int(json_text_or(labels, label, ""), 0, MAX_OBSERVED_DRAFTS, &position, err)) {
        return error_prefix(err, "the label '%s'", label);
    }
    CounterKind kind = counters[row].kind;
    if (position && kind != COUNTER_ACCEPTED_AT) return true;
    size_t known = json_object_size(scrapes->series_indices);
    size_t index = index_of(scrapes->series_indices, key);
    if (index == known) {
        scrapes->series =
            grow(scrapes->series, &scrapes->series_capacity, known + 1, sizeof(CounterSeries));
        scrapes->series[index] =
            (CounterSeries){.kind = kind, .position = (int)position, .source = source_of(labels)};
        char *name = string_format("%.*s", (int)strspn(key, NAME_LETTERS), key);
        scrapes->sums.engine = engine_named_in(name);
        free(name);
    }
    scrapes->has[kind] = true;
    return add_sample(scrapes, &scrapes->series[index], value, err);
}

bool scrapes_add_line(Scrapes *scrapes, const char *line, bool *had_counts, Error *err) {
    line += strspn(line, " \t");
    if (string_starts_with(line, MARK_BEFORE) || string_starts_with(line, MARK_AFTER)) {
        scrapes->marks++;
        scrapes->before = string_starts_with(line, MARK_BEFORE);
    }
    const char *name = strstr(line, "spec_decode");
    if (!name) name = strstr(line, "sglang");
    if (!name || strstr(line, "# HELP") || strstr(line, "# TYPE") || *line == '#') return true;
    while (name > line && strchr(NAME_LETTERS, name[-1])) name--;
    size_t length = strspn(name, NAME_LETTERS);
    int row = strchr("{ \t", name[length]) ? counter_named(name, length) : -1;
    if (row < 0) return true;
    json_t *labels = json_object();
    const char *rest = read_labels(name + length, labels);
    const char *digits = rest ? rest + strspn(rest, " \t") : "";
    char *key = string_format("%.*s", rest ? (int)(rest - name) : 0, name);
    char *number = string_format("%.*s", (int)strcspn(digits, " \t"), digits);
    // Inside a line, the name may be only a mention.
    *had_counts = name == line || isdigit((unsigned char)*number);
    bool ok = !*had_counts || (rest ? read_sample(scrapes, row, key, labels, number, err)
                                    : error_input(err, "the counter's labels are not closed"));
    free(number);
    free(key);
    json_decref(labels);
    return ok;
}

// With one scrape, its values are the counts.
static bool combine(Scrapes *scrapes, Text *note, Error *err) {
    size_t count_of_series = json_object_size(scrapes->series_indices), most = 0, least = SIZE_MAX;
    for (size_t i = 0; i < count_of_series; i++) {
        size_t samples = scrapes->series[i].samples;
        most = samples > most ? samples : most;
        least = samples < least ? samples : least;
    }
    if (scrapes->marks) return true;
    if (scrapes->rule == SCRAPES_SUM) {
        if (most > 1) text_printf(note, "The counts are the sum of %zu scrapes.", most);
    } else if (most == 1) {
        for (size_t i = 0; i < count_of_series; i++) {
            count(scrapes, &scrapes->series[i], 1, scrapes->series[i].last);
        }
    } else if (least == 1) {
        return error_input(err, "some counters are in several scrapes and others in one; if they "
                                "are of several replicas, give --scrapes sum");
    } else {
        text_printf(note,
                    "The file has %zu scrapes, so the counts are the last minus the first. If they "
                    "are of different replicas, --scrapes sum adds them.",
                    most);
    }
    return true;
}

bool scrapes_finish(Scrapes *scrapes, Sums *sums, Text *note, Error *err) {
    const bool *has = scrapes->has;
    bool has_accepted = has[COUNTER_ACCEPTED] || has[COUNTER_ACCEPTED_AT] || has[COUNTER_EMITTED];
    if (!has_accepted && !has[COUNTER_ROUNDS] && !has[COUNTER_DRAFTED]) return true;
    bool by_text = !has_accepted && has[COUNTER_GENERATED] && has[COUNTER_REQUESTS];
    if ((!has_accepted && !by_text) || (!has[COUNTER_ROUNDS] && !has[COUNTER_DRAFTED])) {
        return error_input(err, "the counter spec_decode_num_%s_total is missing",
                           has_accepted ? "drafts" : "accepted_tokens");
    }
    if (!combine(scrapes, note, err)) return false;
    *sums = scrapes->sums;
    scrapes->sums = (Sums){0};
    sums->format = "Prometheus counters";
    sums->with_bonus = by_text || has[COUNTER_EMITTED];
    CounterKind accepted = has[COUNTER_EMITTED]    ? COUNTER_EMITTED
                           : has[COUNTER_ACCEPTED] ? COUNTER_ACCEPTED
                                                   : COUNTER_ACCEPTED_AT;
    for (size_t i = 0; i < sums->intervals.count; i++) {
        const double *values = scrapes->sets[i].values;
        Interval *interval = &sums->intervals.items[i];
        interval->drafts = values[COUNTER_ROUNDS];
        interval->accepted =
            by_text ? values[COUNTER_GENERATED] - values[COUNTER_REQUESTS] : values[accepted];
        interval->loose_draft_tokens = has[COUNTER_ROUNDS] ? 0 : values[COUNTER_DRAFTED];
        sums->totals.drafts += interval->drafts;
        sums->totals.accepted += interval->accepted;
        sums->totals.draft_tokens +=
            values[has[COUNTER_VERIFIED] ? COUNTER_VERIFIED : COUNTER_DRAFTED];
        sums->loose_draft_tokens += interval->loose_draft_tokens;
    }
    return true;
}

void scrapes_free(Scrapes *scrapes) {
    for (size_t i = 0; i < json_object_size(scrapes->series_indices); i++) {
        free(scrapes->series[i].source);
    }
    free(scrapes->series);
    free(scrapes->sets);
    json_decref(scrapes->series_indices);
    json_decref(scrapes->interval_indices);
    intervals_free(&scrapes->sums.intervals);
    free(scrapes->model);
    free(scrapes);
}
