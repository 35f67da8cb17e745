#include "analysis/observed/prometheus.h"

#include "base/words.h"

#include <string.h>

// Slots from 0 up are positions.
enum { SLOT_NONE = -4, SLOT_DRAFTS, SLOT_DRAFT_TOKENS, SLOT_ACCEPTED, SLOT_POSITIONS };

static int slot_of(const char *line, size_t length) {
    static const char *const names[] = {"drafts", "draft_tokens", "accepted_tokens",
                                        "accepted_tokens_per_pos"};
    static const char stem[] = "vllm:spec_decode_num_";
    // Some collectors write an underscore for the colon.
    if (!string_starts_with(line, stem) && !string_starts_with(line, "vllm_spec_decode_num_")) {
        return SLOT_NONE;
    }
    char *name = string_format("%.*s", (int)(length - strlen(stem)), line + strlen(stem));
    if (string_ends_with(name, "_total")) name[strlen(name) - strlen("_total")] = '\0';
    int slot = SLOT_NONE;
    for (int i = 0; i < (int)COUNT_OF(names); i++) {
        if (string_equals(name, names[i])) slot = SLOT_DRAFTS + i;
    }
    free(name);
    return slot;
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
        json_object_setn_new_nocheck(labels, text, name_length,
                                     json_stringn_nocheck(value, (size_t)(end - value)));
        text = end + 1;
    }
    return text + 1;
}

static bool check_model(Scrape *scrape, const char *model, Error *err) {
    if (!scrape->model) scrape->model = string_copy(model);
    return string_equals(scrape->model, model) ||
           error_input(err, "counters of two models, '%.80s' and '%.80s'; keep the lines of one",
                       scrape->model, model);
}

static bool add_sample(Scrape *scrape, const char *key, int64_t slot, double value, Error *err) {
    if (!scrape->series) scrape->series = json_object();
    json_t *series = json_object_get(scrape->series, key);
    if (!series) {
        series = json_pack("{s:I, s:f}", "slot", (json_int_t)slot, "first", value);
        json_object_set_new_nocheck(scrape->series, key, series);
        return true;
    }
    if (value < json_real_or(series, "last", json_real_or(series, "first", 0))) {
        return error_input(err, "the counter fell since the scrape before: the server restarted, "
                                "or the scrapes are out of order");
    }
    json_put_real(series, "last", value);
    return true;
}

static bool read_sample(Scrape *scrape, const char *line, const char *rest, int64_t slot,
                        const json_t *labels, Error *err) {
    const char *number = rest + strspn(rest, " \t");
    char *key = string_format("%.*s", (int)(rest - line), line);
    char *word = string_format("%.*s", (int)strcspn(number, " \t"), number);
    double value = 0;
    bool ok =
        parse_real(word, 0, MAX_OBSERVED_COUNT, &value, err) &&
        (slot != SLOT_POSITIONS ||
         parse_int(json_text_or(labels, "position", ""), 0, MAX_OBSERVED_DRAFTS, &slot, err) ||
         error_prefix(err, "the label 'position'")) &&
        check_model(scrape, json_text_or(labels, "model_name", ""), err) &&
        add_sample(scrape, key, slot, value, err);
    free(word);
    free(key);
    return ok;
}

bool scrape_add_line(Scrape *scrape, const char *line, Error *err) {
    line += strspn(line, " \t");
    size_t name_length = strcspn(line, "{ \t");
    int slot = slot_of(line, name_length);
    if (slot == SLOT_NONE) return true;
    json_t *labels = json_object();
    const char *rest = read_labels(line + name_length, labels);
    bool ok = rest ? read_sample(scrape, line, rest, slot, labels, err)
                   : error_input(err, "the counter's labels are not closed");
    json_decref(labels);
    return ok;
}

bool scrape_totals(const Scrape *scrape, Totals *totals, Error *err) {
    double *sums[] = {&totals->drafts, &totals->draft_tokens, &totals->accepted};
    bool has_drafts = false, has_accepted = false;
    size_t repeated = 0;
    const char *key = NULL;
    json_t *series = NULL;
    json_object_foreach(scrape->series, key, series) {
        int slot = (int)json_int_or(series, "slot", 0);
        double first = json_real_or(series, "first", 0), last = json_real_or(series, "last", -1);
        *(slot < 0 ? sums[slot - SLOT_DRAFTS] : &totals->at[slot]) +=
            last < 0 ? first : last - first;
        totals->positions = max_int(totals->positions, slot + 1);
        repeated += last >= 0;
        has_drafts |= slot == SLOT_DRAFTS;
        has_accepted |= slot >= SLOT_ACCEPTED;
    }
    if (repeated && repeated < json_object_size(scrape->series)) {
        return error_input(err, "some counters are in several scrapes and others in one");
    }
    return (has_drafts && has_accepted) ||
           error_input(err, "the counter vllm:spec_decode_num_%s_total is missing",
                       has_drafts ? "accepted_tokens" : "drafts");
}

void scrape_free(Scrape *scrape) {
    json_decref(scrape->series);
    free(scrape->model);
    *scrape = (Scrape){0};
}
