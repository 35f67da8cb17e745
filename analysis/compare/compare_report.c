// Comparisons as JSON, and as tables for people.
#include "analysis/compare/compare.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"
#include "analysis/report/report.h"
#include "analysis/stats/summary.h"

#include <math.h>

#define SMALLEST_SHOWN_P 1e-4

static const char *const verdict_names[] = {[VERDICT_NO_COUNTS] = "",
                                            [VERDICT_IDENTICAL] = "identical",
                                            [VERDICT_NO_CHANGE] = "not significant",
                                            [VERDICT_HIGHER] = "higher",
                                            [VERDICT_LOWER] = "lower",
                                            [VERDICT_REGRESSION] = "regression"};

// What sets the baseline apart: its settings, device and build where they are not the candidate's.
static json_t *baseline_differences(const Comparison *comparison) {
    Results both = {0};
    view_add(&both, comparison->baseline);
    view_add(&both, comparison->candidate);
    json_t *fields = varying_fields(&both), *differences = json_object(), *unused;
    const char *name;
    json_object_foreach(fields, name, unused) {
        json_object_set(differences, name, json_object_get(comparison->baseline->row, name));
    }
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) { // the same input, wherever it lay
        if (results_share(comparison->baseline, comparison->candidate, hashed_inputs[i].hash))
            json_object_del(differences, hashed_inputs[i].setting);
    }
    json_decref(fields);
    view_free(&both);
    return differences;
}

static void put_finding(json_t *object, const Finding *finding, const char *name,
                        const char *baseline_name) {
    put_figure(object, baseline_name, finding->change.baseline);
    put_figure(object, name, finding->change.candidate);
    put_estimate(object, "change", finding->change.estimate);
    put_figure(object, "p_value", finding->p_value);
}

static void put_tokens(json_t *object, const Finding *finding) {
    put_figure(object, "baseline_tokens_per_round", finding->change.baseline);
    put_figure(object, "tokens_per_round", finding->change.candidate);
    put_estimate(object, "tokens_per_round_change", finding->change.estimate);
    put_figure(object, "tokens_per_round_p_value", finding->p_value);
}

// The candidate's bare row with the caveats of the pair.
static json_t *pair_row(const Comparison *comparison) {
    json_t *row = report_bare_row(comparison->candidate);
    static const char *const lists[] = {"warnings", "time_flags"};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_object_set_new(row, lists[i], json_copy(json_object_get(row, lists[i])));
    if (comparison->same_device) caveats_pass_on(comparison->baseline->row, row);
    if (comparison_doubt(comparison)) row_warn(row, "%s", comparison_doubt(comparison));
    return row;
}

static void put_parts(json_t *object, const Comparison *comparison) {
    json_t *positions = json_array(), *categories = json_array();
    for (size_t i = 0; i < comparison->positions + comparison->categories; i++) {
        const Finding *finding = &comparison->parts[i];
        json_t *part = json_object();
        if (finding->category) {
            json_put_text(part, "category", finding->category);
            put_finding(part, finding, "acceptance_length", "baseline_acceptance_length");
            if (comparison->tests_tokens) put_tokens(part, finding + comparison->categories);
        } else {
            json_put_int(part, "position", (int64_t)i);
            put_finding(part, finding, "accepted_share", "baseline_accepted_share");
        }
        json_array_append_new(finding->category ? categories : positions, part);
    }
    json_object_set_new(object, "by_position", positions);
    json_object_set_new(object, "by_category", categories);
}

static json_t *comparison_object(const Comparison *comparison) {
    json_t *object = pair_row(comparison);
    json_put_text(object, "baseline_id", json_text_or(comparison->baseline->row, "id", NULL));
    json_object_set_new(object, "baseline", baseline_differences(comparison));
    json_put_bool(object, "regression", comparison->verdict == VERDICT_REGRESSION);
    if (comparison->verdict != VERDICT_NO_COUNTS) {
        json_put_text(object, "verdict", verdict_names[comparison->verdict]);
        json_put_int(object, "num_traces", (int64_t)comparison->traces);
        json_put_int(object, "differing_traces", (int64_t)comparison->differing_traces);
        put_finding(object, &comparison->length, "acceptance_length", "baseline_acceptance_length");
        put_tokens(object, &comparison->tokens);
        put_figure(object, "detectable_drop", comparison->detectable_drop);
        put_parts(object, comparison);
    }
    if (comparison->of_engines) {
        json_put_bool(object, "paired", comparison->paired_traces == comparison->traces);
        json_put_int(object, "paired_traces", (int64_t)comparison->paired_traces);
        json_put_int(object, "baseline_num_traces", (int64_t)comparison->baseline_traces);
    }
    json_put_bool(object, "same_device", comparison->same_device);
    put_estimate(object, "time_change", comparison->time.estimate);
    put_estimate(object, "throughput_change", comparison->throughput.estimate);
    return object;
}

static void write_objects(const Comparisons *all, Format format, Text *out) {
    json_t *objects = json_array();
    for (size_t i = 0; i < all->count; i++) {
        json_array_append_new(objects, comparison_object(&all->items[i]));
    }
    objects_write(objects, format, out);
    json_decref(objects);
}

static void start_line(Sheet *sheet, const Comparison *comparison, const json_t *fields,
                       bool timed) {
    json_t *differences = baseline_differences(comparison), *shown = json_copy((json_t *)fields);
    const char *name;
    json_t *unused;
    json_object_foreach(differences, name, unused) json_object_set_new(shown, name, json_null());
    json_t *row = timed ? pair_row(comparison) : json_incref(comparison->candidate->row);
    (timed ? report_start_line : report_start_counts)(sheet, row, shown);
    json_decref(row);
    Text against = {0};
    if (json_object_size(differences)) result_describe(comparison->baseline, differences, &against);
    sheet_put(sheet, "against", ALIGN_LEFT, "%s", text_string(&against));
    text_free(&against);
    json_decref(shown);
    json_decref(differences);
}

static void put_change(Sheet *sheet, const Finding *finding) {
    report_estimate(sheet, "baseline", (Estimate){finding->change.baseline, NAN, NAN}, 3, "");
    report_estimate(sheet, "candidate", (Estimate){finding->change.candidate, NAN, NAN}, 3, "");
    report_estimate(sheet, "change", estimate_scaled(finding->change.estimate, 100), 2, "%");
    sheet_put(sheet, "p", ALIGN_RIGHT, "%s%.4f", finding->p_value < SMALLEST_SHOWN_P ? "<" : "",
              fmax(finding->p_value, SMALLEST_SHOWN_P));
}

static void add_run_line(Sheet *sheet, const Comparison *comparison, const json_t *fields) {
    if (comparison->verdict == VERDICT_NO_COUNTS) return;
    start_line(sheet, comparison, fields, false);
    put_change(sheet, &comparison->length);
    report_estimate(sheet, "detectable", (Estimate){100 * comparison->detectable_drop, NAN, NAN}, 2,
                    "%");
    const Change *tokens = &comparison->tokens.change;
    report_estimate(sheet, "tokens per round",
                    comparison->tests_tokens ? estimate_scaled(tokens->estimate, 100)
                                             : (Estimate){NAN, NAN, NAN},
                    2, "%");
    sheet_put(sheet, "traces differ", ALIGN_RIGHT, "%zu of %zu", comparison->differing_traces,
              comparison->traces);
    sheet_put(sheet, "verdict", ALIGN_LEFT, "%s%s", verdict_names[comparison->verdict],
              comparison_doubt(comparison) ? " (too few traces)" : "");
}

static void add_tokens_line(Sheet *sheet, const Comparison *comparison, const json_t *fields) {
    if (!comparison->tests_tokens) return;
    start_line(sheet, comparison, fields, false);
    put_change(sheet, &comparison->tokens);
}

static void add_part_lines(Sheet *sheet, const Comparison *comparison, const json_t *fields,
                           double largest_p) {
    for (size_t i = 0; i < comparison->part_count; i++) {
        const Finding *finding = &comparison->parts[i];
        if (finding->p_value > largest_p) continue;
        start_line(sheet, comparison, fields, false);
        if (finding->category) {
            sheet_put(sheet, "part", ALIGN_LEFT, "category %s%s", finding->category,
                      i < comparison->positions + comparison->categories ? ""
                                                                         : ", tokens per round");
        } else {
            sheet_put(sheet, "part", ALIGN_LEFT, "position %zu", i);
        }
        put_change(sheet, finding);
    }
}

static void add_latency_line(Sheet *sheet, const Comparison *comparison, const json_t *fields) {
    const Change *time = &comparison->time;
    if (!isfinite(time->estimate.value)) return;
    start_line(sheet, comparison, fields, true);
    sheet_put(sheet, "baseline us", ALIGN_RIGHT, "%.1f", time->baseline);
    sheet_put(sheet, "candidate us", ALIGN_RIGHT, "%.1f", time->candidate);
    report_estimate(sheet, "time change", estimate_scaled(time->estimate, 100), 1, "%");
    report_estimate(sheet, "tokens/s change", estimate_scaled(comparison->throughput.estimate, 100),
                    1, "%");
}

static void write_table(Sheet *sheet, const char *title, Format format, Text *out) {
    if (sheet->rows) note_write(out, format, "%s", title);
    sheet_write(sheet, format, out);
    sheet_free(sheet);
}

static Results runs_involved(const Comparisons *all) {
    Results involved = {0};
    for (size_t i = 0; i < all->count; i++) {
        view_add(&involved, all->items[i].baseline);
        view_add(&involved, all->items[i].candidate);
    }
    view_drop_duplicates(&involved);
    return involved;
}

static void write_doubts(const Comparisons *all, Format format, Text *out) {
    json_t *counts = json_object(), *count;
    const char *doubt;
    for (size_t i = 0; i < all->count; i++) {
        doubt = comparison_doubt(&all->items[i]);
        if (doubt) json_put_int(counts, doubt, json_int_or(counts, doubt, 0) + 1);
    }
    json_object_foreach(counts, doubt, count) {
        note_write(out, format, "warning (%d of %zu pairs): %s", (int)json_integer_value(count),
                   all->count, doubt);
    }
    json_decref(counts);
}

void comparisons_warn(const Comparisons *all, Text *out) {
    Results involved = runs_involved(all);
    report_warnings(&involved, out);
    write_doubts(all, FORMAT_TEXT, out);
    view_free(&involved);
}

static void write_notes(const Comparisons *all, Format format, Text *out) {
    Results involved = runs_involved(all);
    size_t across_devices = 0, with_counts = 0;
    for (size_t i = 0; i < all->count; i++) {
        across_devices += !all->items[i].same_device && !all->items[i].of_engines;
        with_counts += all->items[i].verdict != VERDICT_NO_COUNTS;
    }
    if (!all->count || !all->items->of_engines) report_notes(&involved, format, out);
    write_doubts(all, format, out);
    if (across_devices) {
        note_write(out, format,
                   "Latency is not compared for %zu of %zu pairs, which ran on different devices.",
                   across_devices, all->count);
    }
    const Comparison *first = all->items;
    bool unpaired = all->count && first->of_engines && first->paired_traces < first->traces;
    if (unpaired) {
        note_write(
            out, format,
            "%zu of the candidate's %zu traces have their text in the baseline, and are paired. "
            "The others are unpaired: taken as two samples of one workload.",
            first->paired_traces, first->traces);
    }
    if (with_counts) {
        note_write(out, format,
                   "Intervals are 95%%, from a %sbootstrap over traces; p has Holm's correction; a "
                   "drop of the detectable size is found %.0f%% of the time.",
                   unpaired ? "" : "paired ", 100 * DETECTION_POWER);
        note_write(
            out, format, "%zu of %zu pairs show a significant drop beyond %g%% at the %g%% level.",
            all->regressions, with_counts, 100 * all->options.max_drop, 100 * all->options.alpha);
    }

    view_free(&involved);
}

void comparisons_write(const Comparisons *all, Format format, bool details, Text *out) {
    if (format_is_for_programs(format)) {
        write_objects(all, format, out);
        return;
    }
    json_t *fields = varying_fields(&all->pairs->candidates);
    Sheet runs = {0}, tokens = {0}, parts = {0}, latency = {0};
    for (size_t i = 0; i < all->count; i++) {
        add_run_line(&runs, &all->items[i], fields);
        add_tokens_line(&tokens, &all->items[i], fields);
        add_part_lines(&parts, &all->items[i], fields, details ? 1 : all->options.alpha);
        add_latency_line(&latency, &all->items[i], fields);
    }
    write_table(&runs, "Acceptance length", format, out);
    write_table(&tokens, "Tokens per round, which counts the rounds that had no draft", format,
                out);
    write_table(
        &parts,
        details
            ? "By position (share of drafts; change in points) and by category"
            : "Significant changes by position (share of drafts; change in points) and by category",
        format, out);
    write_table(&latency, "Latency (intervals need repeats on both sides)", format, out);
    write_notes(all, format, out);
    json_decref(fields);
}
