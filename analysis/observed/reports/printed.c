#include "analysis/observed/reports/printed.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

// Between two of SGLang's log lines, unless its decode_log_interval was changed.
#define STEPS_PER_LINE 40.0

// What one entry, or a few lines that belong together, say. A zeroed value is empty.
typedef struct {
    unsigned has; // bit i for ReportField i
    double numbers[NUMBER_FIELDS], length_unit;
    double list[MAX_OBSERVED_DRAFTS + 1], rate_unit; // rates or positions
    int positions;
    char source[128], name[64];
} Figures;

typedef struct {
    Sums sums;
    Figures open;           // which later lines may add to
    size_t count, record;   // of the figures so far; the record of the first
    double weight;          // of those with a length alone
    json_t *latest_indices; // SCOPE_SINCE_START: into `latest`, by source
    Totals *latest;
    size_t latest_capacity;
} FormatState;

struct Printed {
    Observed *observed;
    FormatState *states; // by row of report_formats
    size_t count;
    const char *excuse;
};

static bool has(const Figures *figures, ReportField field) {
    return figures->has >> field & 1;
}

static bool is_within(const json_t *value, double limit) {
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= limit;
}

static bool read_counts(const json_t *value, ObservedRequest *request, Error *err) {
    bool is_list = request->kind != COUNTS_ROUNDS_ONLY;
    if (is_list && !json_is_array(value)) return error_input(err, "expected a list");
    request->count = is_list ? json_array_size(value) : 1;
    if (request->kind == COUNTS_HISTOGRAM && request->count > MAX_OBSERVED_DRAFTS + 1) {
        return error_input(err, "more than the limit of %d drafts a round", MAX_OBSERVED_DRAFTS);
    }
    int limit = request->kind == COUNTS_BY_ROUND ? MAX_OBSERVED_DRAFTS + 1 : INT32_MAX;
    request->counts = NEW(int32_t, request->count + 1);
    for (size_t i = 0; i < request->count; i++) {
        const json_t *item = is_list ? json_array_get(value, i) : value;
        if (!is_within(item, limit) || json_number_value(item) != floor(json_number_value(item))) {
            return error_input(err, "expected whole numbers from 0 to %d", limit);
        }
        request->counts[i] = (int32_t)json_number_value(item);
    }
    return true;
}

static bool add_request(Observed *observed, const ReportFormat *format, const Entry *entry,
                        const Labelled *counts, Error *err) {
    json_t *drafted = entry_find(entry, format->labels[FIELD_DRAFTED], WANT_NUMBER).value;
    ObservedRequest request = {
        .id = entry_word(entry, "custom_id|id|request_id|rid"),
        .kind = format->key == FIELD_BY_ROUND    ? COUNTS_BY_ROUND
                : format->key == FIELD_HISTOGRAM ? COUNTS_HISTOGRAM
                                                 : COUNTS_ROUNDS_ONLY,
        .line = entry->line,
        .draft_tokens = is_within(drafted, MAX_OBSERVED_COUNT) ? json_number_value(drafted) : 0};
    bool ok =
        (read_counts(counts->value, &request, err) || error_prefix(err, "%s", counts->label)) &&
        (!entry->text || !strstr(counts->after, counts->label) ||
         error_input(err, "several requests on one line; save them as JSON"));
    ObservedRequest *last = observed->count ? &observed->requests[observed->count - 1] : NULL;
    if (ok && entry->streamed && last && request.id && string_equals(last->id, request.id)) {
        free(last->id);
        free(last->counts);
        observed->count--;
    }
    if (ok) observed_add_request(observed, &request);
    observed->format = format->name;
    if (!observed->stated.engine) observed->stated.engine = format->engine;
    free(request.id);
    free(request.counts);
    json_decref(drafted);
    return ok;
}

static bool take_field(Figures *figures, ReportField field, const Labelled *found, Error *err) {
    figures->has |= 1U << field;
    if (field < NUMBER_FIELDS) {
        figures->numbers[field] = json_number_value(found->value);
        if (field == FIELD_LENGTH) figures->length_unit = found->unit;
        return is_within(found->value, MAX_OBSERVED_COUNT) ||
               error_input(err, "%s: expected a count", found->label);
    }
    if (json_array_size(found->value) > COUNT_OF(figures->list)) {
        return error_input(err, "more than the limit of %d positions", MAX_OBSERVED_DRAFTS);
    }
    figures->rate_unit = found->unit;
    figures->positions = (int)json_array_size(found->value);
    for (int i = 0; i < figures->positions; i++) {
        const json_t *item = json_array_get(found->value, (size_t)i);
        figures->list[i] = json_number_value(item);
        if (is_within(item, field == FIELD_RATES ? 1 : MAX_OBSERVED_COUNT)) continue;
        return error_input(err, "%s: expected %s", found->label,
                           field == FIELD_RATES ? "shares from 0 to 1" : "counts");
    }
    return true;
}

static bool take_rate_line(Figures *figures, const ReportFormat *format, const Entry *entry,
                           Error *err) {
    Labelled index = entry_find(entry, format->rate_line, WANT_NUMBER), rate = {0};
    if (index.value && index.after && *index.after == ':') {
        rate = entry_find(&(Entry){.text = index.after}, ":", WANT_NUMBER);
    }
    bool ok = !rate.value ||
              (json_number_value(index.value) == figures->positions &&
               figures->positions < MAX_OBSERVED_DRAFTS) ||
              error_input(err, "expected position %d, of at most %d", figures->positions,
                          MAX_OBSERVED_DRAFTS);
    if (ok && rate.value) {
        figures->has |= 1U << FIELD_RATES;
        figures->list[figures->positions++] = json_number_value(rate.value) * format->rate_scale;
        figures->rate_unit = rate.unit * format->rate_scale;
    }
    json_decref(index.value);
    json_decref(rate.value);
    return ok;
}

// Takes those that it lacks.
static bool take_fields(Figures *figures, const ReportFormat *format, const Entry *entry,
                        Error *err) {
    bool ok = true;
    for (ReportField field = 0; ok && field <= FIELD_POSITIONS; field++) {
        if (has(figures, field)) continue;
        Labelled found = entry_find(entry, format->labels[field],
                                    field < NUMBER_FIELDS ? WANT_NUMBER : WANT_LIST);
        ok = !found.value || take_field(figures, field, &found, err);
        json_decref(found.value);
    }
    return ok && (!has(figures, format->key) || take_rate_line(figures, format, entry, err));
}

// Most lines omit the rounds. 0 where only the draft length can give them.
static double rounds_of(const Figures *figures) {
    const double *numbers = figures->numbers;
    double accepted = numbers[FIELD_ACCEPTED], sum = 0;
    if (has(figures, FIELD_ROUNDS)) return numbers[FIELD_ROUNDS];
    if (numbers[FIELD_DRAFT_LENGTH])
        return round(numbers[FIELD_DRAFTED] / numbers[FIELD_DRAFT_LENGTH]);
    if (!figures->positions) {
        return numbers[FIELD_LENGTH] > 1 ? round(accepted / (numbers[FIELD_LENGTH] - 1)) : 0;
    }
    for (int i = 0; i < figures->positions; i++) sum += figures->list[i];
    double full = numbers[FIELD_DRAFTED] / figures->positions; // if each had every draft
    bool fits = full == floor(full) &&
                fabs(sum * full - accepted) <= figures->positions * figures->rate_unit * full;
    return fits || sum == 0 ? ceil(full) : round(accepted / sum);
}

static Totals totals_of(const Figures *figures) {
    const double *numbers = figures->numbers;
    Totals totals = {.drafts = rounds_of(figures), .accepted = numbers[FIELD_ACCEPTED]};
    totals.draft_tokens = numbers[numbers[FIELD_VERIFIED] ? FIELD_VERIFIED : FIELD_DRAFTED];
    if (has(figures, FIELD_EMITTED))
        totals.accepted = fmax(numbers[FIELD_EMITTED] - totals.drafts, 0);
    if (has(figures, FIELD_POSITIONS)) {
        totals.positions = figures->positions;
        memcpy(totals.at, figures->list, sizeof totals.at);
    } else {
        totals_add_shares(&totals, figures->list, figures->positions, totals.drafts,
                          figures->rate_unit);
    }
    return totals;
}

static void totals_add(Totals *sum, const Totals *part, double sign) {
    sum->drafts += sign * part->drafts;
    sum->draft_tokens += sign * part->draft_tokens;
    sum->accepted += sign * part->accepted;
    sum->rounding_variance = fmax(sum->rounding_variance + sign * part->rounding_variance, 0);
    sum->positions = max_int(sum->positions, part->positions);
    for (int i = 0; i < part->positions; i++) sum->at[i] += sign * part->at[i];
}

// The totals of the source's last entry, or empty ones.
static Totals *latest_of(FormatState *state, const char *source) {
    if (!state->latest_indices) state->latest_indices = json_object();
    size_t count = json_object_size(state->latest_indices);
    size_t index = (size_t)json_int_or(state->latest_indices, source, (int64_t)count);
    if (index == count) {
        json_object_set_new_nocheck(state->latest_indices, source, json_integer((json_int_t)count));
        state->latest = grow(state->latest, &state->latest_capacity, count + 1, sizeof(Totals));
        state->latest[count] = (Totals){0};
    }
    return &state->latest[index];
}

static bool add_counts(FormatState *state, const ReportFormat *format, const Figures *figures,
                       Error *err) {
    Sums *sums = &state->sums;
    Totals own = totals_of(figures), before = {0};
    if (format->scope == SCOPE_SINCE_START) {
        Totals *latest = latest_of(state, figures->source);
        before = *latest;
        *latest = own;
        if (own.drafts < before.drafts) {
            return error_input(err, "the totals fell, so the server restarted; keep one run");
        }
    }
    if (sums->totals.positions && own.positions && sums->totals.positions != own.positions) {
        return error_input(err, "%d positions, after lines with %d; keep the lines of one run",
                           own.positions, sums->totals.positions);
    }
    totals_add(&sums->totals, &before, -1);
    totals_add(&sums->totals, &own, 1);
    Interval *interval = intervals_add(&sums->intervals, figures->source, figures->name);
    interval->drafts = own.drafts - before.drafts;
    interval->accepted = own.accepted - before.accepted;
    interval->loose_draft_tokens = own.drafts || has(figures, FIELD_ROUNDS) ? 0 : own.draft_tokens;
    sums->loose_draft_tokens += interval->loose_draft_tokens;
    return true;
}

static void add_length(FormatState *state, const ReportFormat *format, const Figures *figures) {
    // A health probe is a running request with no tokens in flight.
    if (has(figures, FIELD_IN_FLIGHT) && figures->numbers[FIELD_IN_FLIGHT] == 0) return;
    double weight = has(figures, FIELD_RUNNING) ? figures->numbers[FIELD_RUNNING] : 1;
    double length = figures->numbers[FIELD_LENGTH];
    if (weight == 0) return;
    Totals *totals = &state->sums.totals;
    state->weight += weight;
    totals->length += (length - totals->length) * weight / state->weight;
    totals->length_unit = figures->length_unit;
    char rank[32];
    snprintf(rank, sizeof rank, "DP%zu", state->count - 1);
    bool by_rank = format->scope == SCOPE_RANK;
    Interval *interval =
        intervals_add(&state->sums.intervals, by_rank ? rank : figures->source, figures->name);
    // A rank's mean is over an unknown number of rounds, but many.
    interval->drafts = STEPS_PER_LINE * (by_rank ? STEPS_PER_LINE : weight);
    interval->accepted = fmax(length - 1, 0) * interval->drafts;
}

static bool says_what_was_accepted(const Figures *figures) {
    return has(figures, FIELD_ACCEPTED) || has(figures, FIELD_EMITTED) || figures->positions;
}

static bool close_figures(FormatState *state, const ReportFormat *format, Error *err) {
    Figures figures = state->open;
    state->open = (Figures){0};
    bool counted =
        says_what_was_accepted(&figures) && (format->phrase || has(&figures, format->key));
    if (!counted && (format->key != FIELD_LENGTH || !has(&figures, FIELD_LENGTH))) return true;
    state->count++;
    state->sums.format = format->name;
    if (counted) return add_counts(state, format, &figures, err);
    add_length(state, format, &figures);
    return true;
}

// The word after `label` in a line, which starts with the label itself if `with_label`.
static void copy_word_after(const Entry *entry, const char *label, bool with_label, char *out,
                            size_t size) {
    const char *start = label ? entry_phrase(entry, label) : NULL;
    if (!start) return;
    const char *word = start + strlen(label) + strspn(start + strlen(label), " ");
    snprintf(out, size, "%s%.*s", with_label ? label : "", (int)strcspn(word, " :|"), word);
}

static void name_figures(Figures *figures, const ReportFormat *format, const Entry *entry) {
    char name[40], drafter[32] = "", *id = entry->fields ? entry_word(entry, "id") : NULL;
    snprintf(name, sizeof name, "%s", id ? id : entry->time);
    copy_word_after(entry, format->item, true, name, sizeof name);
    copy_word_after(entry, format->source, false, drafter, sizeof drafter);
    snprintf(figures->name, sizeof figures->name, "%s%sline %u", name, *name ? ", " : "",
             (unsigned)entry->line);
    snprintf(figures->source, sizeof figures->source, "%.90s%s%s", entry->source,
             *entry->source && *drafter ? " " : "", drafter);
    free(id);
}

static bool open_figures(FormatState *state, const ReportFormat *format, const Entry *entry,
                         const char *phrase, Error *err) {
    Figures *open = &state->open;
    if ((phrase || has(open, format->key)) && !close_figures(state, format, err)) return false;
    bool is_more = format->scope == SCOPE_RANK && entry->record == state->record;
    if (state->count && format->scope >= SCOPE_RUN && !is_more) {
        return error_input(err, "a second benchmark result; keep that of one run");
    }
    state->record = entry->record;
    name_figures(open, format, entry);
    Entry rest = *entry;
    if (phrase) rest.text = phrase;
    if (!take_fields(open, format, &rest, err)) return false;
    for (ReportField field = 0; field < REPORT_FIELDS; field++) {
        if (!(format->needs >> field & 1) || has(open, field)) continue;
        // An idle engine prints its rates as nan.
        if (field == FIELD_RATES && open->numbers[FIELD_DRAFTED] == 0) continue;
        return error_input(err, "a line of counts without its '%s'; was it cut or wrapped?",
                           format->labels[field]);
    }
    if (entry->fields && format->key != FIELD_LENGTH && !says_what_was_accepted(open)) {
        return error_input(err, "%.*s needs %.*s", (int)strcspn(format->labels[format->key], "|"),
                           format->labels[format->key],
                           (int)strcspn(format->labels[FIELD_ACCEPTED], "|"),
                           format->labels[FIELD_ACCEPTED]);
    }
    return (format->spans_lines && entry->text) || close_figures(state, format, err);
}

Printed *printed_new(Observed *observed) {
    Printed *printed = NEW(Printed, 1);
    while (report_formats[printed->count].name) printed->count++;
    printed->observed = observed;
    printed->states = NEW(FormatState, printed->count);
    for (size_t i = 0; i < printed->count; i++) {
        printed->states[i].sums =
            (Sums){.engine = report_formats[i].engine, .as_means = report_formats[i].as_means};
    }
    return printed;
}

// A line that starts no figures may belong to open ones. A benchmark's come in any order.
static bool continue_figures(Printed *printed, const Entry *entry, Error *err) {
    for (size_t i = 0; entry->text && i < printed->count; i++) {
        const ReportFormat *format = &report_formats[i];
        Figures *open = &printed->states[i].open;
        if (!format->spans_lines || (!open->has && format->scope != SCOPE_RUN)) continue;
        if (!take_fields(open, format, entry, err)) return false;
    }
    return true;
}

bool printed_add_entry(Printed *printed, const Entry *entry, bool *had_counts, Error *err) {
    for (size_t i = 0; i < printed->count; i++) {
        const ReportFormat *format = &report_formats[i];
        const char *phrase = format->phrase ? entry_phrase(entry, format->phrase) : NULL;
        Labelled key = entry_find(entry, format->phrase ? NULL : format->labels[format->key],
                                  format->key < NUMBER_FIELDS ? WANT_NUMBER : WANT_LIST);
        if (!phrase && !key.value) continue;
        if (format->scope == SCOPE_UNUSABLE) {
            printed->excuse = format->name;
            break;
        }
        bool ok = format->scope == SCOPE_REQUEST
                      ? add_request(printed->observed, format, entry, &key, err)
                      : open_figures(&printed->states[i], format, entry, phrase, err);
        json_decref(key.value);
        *had_counts = true;
        return ok;
    }
    return continue_figures(printed, entry, err);
}

bool printed_finish(Printed *printed, Error *err) {
    for (size_t i = 0; i < printed->count; i++) {
        if (!close_figures(&printed->states[i], &report_formats[i], err)) return false;
    }
    return true;
}

Sums *printed_sums(Printed *printed, size_t row) {
    return row < printed->count ? &printed->states[row].sums : NULL;
}

const char *printed_excuse(const Printed *printed) {
    return printed->excuse;
}

void printed_free(Printed *printed) {
    for (size_t i = 0; i < printed->count; i++) {
        intervals_free(&printed->states[i].sums.intervals);
        json_decref(printed->states[i].latest_indices);
        free(printed->states[i].latest);
    }
    free(printed->states);
    free(printed);
}
