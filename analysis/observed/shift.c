#include "analysis/observed/shift.h"

#include "analysis/stats/counts.h"

#include <math.h>
#include <string.h>

#define SAME_TEMPERATURE 0.01
#define MARGIN_IN_ERRORS 1.96

// What a period's text is like, over the traces that the engine's report covers.
typedef struct {
    Counts counts;
    json_t *categories; // by name: the indices of its traces
    Estimate length;
    double temperature, argmax_share;
} ShiftWorkload;

static double share_of(const Table *traces, const bool *included, const double *values,
                       const int32_t *parts, const char *whole_column) {
    const int32_t *wholes = table_ints(traces, whole_column);
    double sum = 0, whole = 0;
    for (size_t i = 0; wholes && (values || parts) && i < traces->rows; i++) {
        if (!included[i]) continue;
        sum += values ? values[i] * wholes[i] : parts[i];
        whole += wholes[i];
    }
    return whole > 0 ? sum / whole : NAN;
}

static ShiftWorkload workload_of(Period period) {
    const bool *included = period.diagnosis->evidence->included;
    const Table *traces = record_table(period.replay, "traces");
    ShiftWorkload workload = {
        .counts = counts_of_record(period.replay),
        .categories = traces_by_category(period.replay),
        .temperature =
            share_of(traces, included, table_reals(traces, "temperature"), NULL, "output_tokens"),
        .argmax_share =
            share_of(traces, included, NULL, table_ints(traces, "argmax_tokens"), "scored_tokens")};
    for (size_t i = 0; i < workload.counts.traces; i++) {
        if (!included[i]) workload.counts.yield[i] = workload.counts.drafts[i] = 0;
    }
    workload.length = bootstrap_ratio(acceptance_length_ratio(&workload.counts));
    return workload;
}

static void workload_free(ShiftWorkload *workload) {
    counts_free(&workload->counts);
    json_decref(workload->categories);
}

static double category_total(const ShiftWorkload *workload, const char *name,
                             const double *per_trace) {
    const json_t *indices = json_object_get(workload->categories, name);
    double sum = 0;
    for (size_t i = 0; i < json_array_size(indices); i++) {
        sum += per_trace[json_integer_value(json_array_get(indices, i))];
    }
    return sum;
}

// The acceptance length of the later mix, had each category kept its earlier length.
static double length_at_new_mix(const ShiftWorkload *before, const ShiftWorkload *after) {
    double tokens = 0, rounds = 0;
    const char *name = NULL;
    const json_t *indices = NULL;
    json_object_foreach(after->categories, name, indices) {
        double own = category_total(after, name, after->counts.yield);
        double earlier = category_total(before, name, before->counts.yield);
        tokens += own;
        rounds += earlier > 0 ? own * category_total(before, name, before->counts.drafts) / earlier
                              : category_total(after, name, after->counts.drafts);
    }
    return tokens / rounds;
}

// Whether one hypothesis fits both periods.
static bool share_an_explanation(const Diagnosis *a, const Diagnosis *b) {
    for (const Candidate *left = a->ranking; left < a->ranking + a->count; left++) {
        for (const Candidate *right = b->ranking; right < b->ranking + b->count; right++) {
            if (left->standing == STANDING_FITS && right->standing == STANDING_FITS &&
                string_equals(left->hypothesis->name, right->hypothesis->name)) {
                return true;
            }
        }
    }
    return false;
}

static double engine_length(Period period) {
    return totals_length(&period.diagnosis->evidence->totals);
}

static bool serve_one_text(Period before, Period after) {
    const Evidence *old = before.diagnosis->evidence, *new = after.diagnosis->evidence;
    const char *hash = json_text_or(before.replay->provenance, "traces_hash", NULL);
    return hash &&
           string_equals(hash, json_text_or(after.replay->provenance, "traces_hash", NULL)) &&
           old->traces == new->traces && !memcmp(old->included, new->included, old->traces);
}

// The limit on near-ties holds between any two correct runs of one text.
static double engine_error(Period before, Period after, bool same_text) {
    double old = before.diagnosis->length_error, new = after.diagnosis->length_error;
    return same_text ? fmax(old, new) : hypot(old, new);
}

static bool engine_changed(const Shift *shift) {
    const Diagnosis *old = shift->before.diagnosis, *new = shift->after.diagnosis;
    if (old->consistent != new->consistent) return true;
    // On other text, one and the same fault costs another share.
    double margin =
        shift->engine_margin + (shift->same_text || old->consistent ? 0 : shift->text_margin);
    bool fits_either =
        old->ranking->standing == STANDING_FITS || new->ranking->standing == STANDING_FITS;
    return fabs(shift->engine) > margin || (fits_either && !share_an_explanation(old, new));
}

Shift shift_between(Period before, Period after) {
    ShiftWorkload old = workload_of(before), new = workload_of(after);
    double text = new.length.value - old.length.value;
    Shift shift = {.before = before,
                   .after = after,
                   .temperatures = {old.temperature, new.temperature},
                   .argmax_shares = {old.argmax_share, new.argmax_share},
                   .change = engine_length(after) - engine_length(before),
                   .category_mix = length_at_new_mix(&old, &new) - old.length.value,
                   .text_margin =
                       hypot(old.length.high - old.length.low, new.length.high - new.length.low) /
                       2};
    shift.within_categories = text - shift.category_mix;
    shift.engine = shift.change - text;
    shift.same_text = serve_one_text(before, after);
    shift.engine_margin = MARGIN_IN_ERRORS * engine_error(before, after, shift.same_text);
    shift.by_fault = engine_changed(&shift);
    // Hotter text is harder to draft, so a change the other way is the workload's.
    double heat = new.temperature - old.temperature;
    shift.by_temperature = fabs(heat) > SAME_TEMPERATURE && heat * shift.within_categories < 0 &&
                           fabs(shift.within_categories) > shift.text_margin;
    shift.by_workload = fabs(shift.by_temperature ? shift.category_mix : text) > shift.text_margin;
    workload_free(&old);
    workload_free(&new);
    return shift;
}

static json_t *causes_of(const Shift *shift) {
    json_t *causes = json_array();
    if (shift->by_fault) json_array_append_new(causes, json_string("fault"));
    if (shift->by_temperature) json_array_append_new(causes, json_string("temperature"));
    if (shift->by_workload) json_array_append_new(causes, json_string("workload"));
    return causes;
}

static const char *no_cause(const Shift *shift) {
    double text = shift->category_mix + shift->within_categories;
    if (shift->same_text && shift->change == 0) return "none; nothing changed";
    if (shift->same_text)
        return "the engine, as the text is the same; but near-ties can do as much";
    return fabs(shift->engine) > fabs(text)
               ? "unknown; most is the engine's, but chance can do as much"
               : "none; two samples of one workload differ as much";
}

static void write_causes(const Shift *shift, Format format, Text *out) {
    Text causes = {0};
    if (shift->by_fault) {
        bool gone = shift->after.diagnosis->consistent &&
                    (!shift->before.diagnosis->consistent || shift->engine > 0);
        text_append(&causes, gone ? "a fault that is gone" : "a fault in the engine");
    }
    if (shift->by_temperature) {
        text_printf(&causes, "%sthe temperature", causes.length ? ", and " : "");
    }
    if (shift->by_workload) text_printf(&causes, "%sthe workload", causes.length ? ", and " : "");
    double before = engine_length(shift->before);
    note_write(out, format, "Acceptance length went from %.3f to %.3f (%+.2f%%). Cause: %s.",
               before, engine_length(shift->after), 100 * shift->change / before,
               causes.length ? causes.data : no_cause(shift));
    text_append(out, "\n");
    text_free(&causes);
}

static void add_part(Sheet *sheet, const Shift *shift, const char *name, double part) {
    sheet_add_row(sheet);
    sheet_put(sheet, "part of the change", ALIGN_LEFT, "%s", name);
    sheet_put(sheet, "tokens a round", ALIGN_RIGHT, "%+.3f", part);
    sheet_put(sheet, "share", ALIGN_RIGHT, "%+.2f%%", 100 * part / engine_length(shift->before));
}

void shift_write(const Shift *shift, Format format, Text *out) {
    static const char *const names[] = {"Before", "After"};
    const Period periods[] = {shift->before, shift->after};
    write_causes(shift, format, out);
    Sheet parts = {0}, sides = {0};
    add_part(&parts, shift, "text: the mix of categories", shift->category_mix);
    add_part(&parts, shift, "text: within categories", shift->within_categories);
    add_part(&parts, shift, "engine: against a correct replay", shift->engine);
    for (int i = 0; i < 2; i++) {
        sheet_add_row(&sides);
        sheet_put(&sides, "period", ALIGN_LEFT, "%s", names[i]);
        sheet_put(&sides, "engine", ALIGN_RIGHT, "%.3f", engine_length(periods[i]));
        sheet_put(&sides, "correct replay", ALIGN_RIGHT, "%.3f",
                  periods[i].diagnosis->correct->length);
        sheet_put(&sides, "temperature", ALIGN_RIGHT, "%.2f", shift->temperatures[i]);
        if (isnan(shift->argmax_shares[i])) continue;
        sheet_put(&sides, "likeliest tokens", ALIGN_RIGHT, "%.1f%%", 100 * shift->argmax_shares[i]);
    }
    sheet_write(&parts, format, out);
    sheet_write(&sides, format, out);
    sheet_free(&parts);
    sheet_free(&sides);
    if (isfinite(shift->text_margin) && !shift->same_text) {
        note_write(out, format, "By chance, the text's part is within %.3f tokens a round (95%%).",
                   shift->text_margin);
    }
    note_write(out, format, "By chance, the engine's part is within %.3f tokens a round (95%%).",
               shift->engine_margin);
    for (int i = 0; i < 2; i++) {
        text_printf(out, format == FORMAT_TEXT ? "\n%s\n" : "\n### %s\n\n", names[i]);
        diagnosis_write(periods[i].diagnosis, format, out);
    }
}

static json_t *period_json(const Shift *shift, Period period, int index) {
    json_t *row = diagnosis_json(period.diagnosis);
    json_put_real(row, "temperature", shift->temperatures[index]);
    json_put_real(row, "argmax_share", shift->argmax_shares[index]);
    return row;
}

json_t *shift_json(const Shift *shift) {
    double before = engine_length(shift->before);
    json_t *row = json_object();
    json_object_set_new(row, "causes", causes_of(shift));
    json_put_real(row, "change", shift->change / before);
    json_put_real(row, "category_mix_change", shift->category_mix / before);
    json_put_real(row, "within_category_change", shift->within_categories / before);
    json_put_real(row, "engine_change", shift->engine / before);
    json_put_real(row, "text_margin", shift->text_margin / before);
    json_put_real(row, "engine_margin", shift->engine_margin / before);
    json_object_set_new(row, "before", period_json(shift, shift->before, 0));
    json_object_set_new(row, "after", period_json(shift, shift->after, 1));
    return row;
}
