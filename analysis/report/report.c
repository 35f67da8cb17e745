#include "analysis/report/report.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/categories.h"
#include "analysis/report/caveats.h"
#include "analysis/report/filter.h"
#include "analysis/report/report_columns.h"
#include "analysis/report/wording.h"
#include "analysis/stats/summary.h"

#include <math.h>

enum { SHOWN_POSITIONS = 10 };

static void put_value(Sheet *sheet, const char *heading, const json_t *value, bool is_hash) {
    Text text = {0};
    value_write(&text, value);
    int shown = is_hash ? SHOWN_HASH_DIGITS : (int)text.length;
    sheet_put(sheet, heading, json_is_number(value) ? ALIGN_RIGHT : ALIGN_LEFT, "%.*s", shown,
              text_string(&text));
    text_free(&text);
}

void report_start_counts(Sheet *sheet, const json_t *row, const json_t *fields) {
    sheet_add_row(sheet);
    const char *name;
    json_t *heading;
    json_object_foreach((json_t *)fields, name, heading) {
        put_value(sheet, json_is_string(heading) ? json_string_value(heading) : name,
                  json_object_get(row, name), string_ends_with(name, "_hash"));
    }
    put_value(sheet, "labels", json_object_get(row, "labels"), false);
}

void report_start_line(Sheet *sheet, const json_t *row, const json_t *fields) {
    report_start_counts(sheet, row, fields);
    put_value(sheet, "time flags", json_object_get(row, "time_flags"), false);
}

void report_estimate(Sheet *sheet, const char *heading, Estimate estimate, int decimals,
                     const char *suffix) {
    Text cell = {0};
    if (isfinite(estimate.value)) text_printf(&cell, "%.*f%s", decimals, estimate.value, suffix);
    if (isfinite(estimate.low) && isfinite(estimate.high)) {
        text_printf(&cell, " [%.*f, %.*f]", decimals, estimate.low, decimals, estimate.high);
    }
    sheet_put(sheet, heading, ALIGN_RIGHT, "%s", text_string(&cell));
    text_free(&cell);
}

static void put_shown(Sheet *sheet, const Shown *shown, const json_t *row) {
    Estimate estimate = estimate_scaled(get_estimate(row, shown->figure), shown->scale);
    if (!shown->with_interval) estimate.low = estimate.high = NAN;
    report_estimate(sheet, shown->heading, estimate, shown->decimals,
                    shown->suffix ? shown->suffix : "");
}

static void put_positions(Sheet *sheet, const json_t *row) {
    const json_t *counts = json_object_get(row, "accepted_per_position");
    double drafts = json_real_or(row, "num_drafts", 0);
    Text cell = {0};
    for (size_t i = 0; drafts > 0 && i < json_array_size(counts) && i < SHOWN_POSITIONS; i++) {
        text_printf(&cell, "%s%2.0f", i ? " " : "",
                    100 * json_number_value(json_array_get(counts, i)) / drafts);
    }
    if (cell.length && json_array_size(counts) > SHOWN_POSITIONS) text_append(&cell, " ...");
    sheet_put(sheet, "% accepted by position", ALIGN_LEFT, "%s", text_string(&cell));
    text_free(&cell);
}

// A paper's reader knows no setting's name.
static json_t *with_headings(const json_t *fields, Format format) {
    json_t *headed = json_object(), *unused;
    const char *name;
    json_object_foreach((json_t *)fields, name, unused) {
        char *words = format == FORMAT_LATEX ? field_words(name) : NULL;
        json_put_text(headed, name, words);
        free(words);
    }
    return headed;
}

static void write_section(const Section *section, const json_t *rows, const json_t *fields,
                          Format format, Text *out) {
    bool *visible = NEW(bool, section->count);
    for (size_t i = 0; i < section->count; i++) {
        visible[i] = !section->columns[i].is_shown || section->columns[i].is_shown(rows);
    }
    Sheet sheet = {0};
    json_t *headed = with_headings(fields, format);
    for (size_t line = 0; visible[0] && line < json_array_size(rows); line++) {
        const json_t *row = json_array_get(rows, line);
        if (!json_is_number(json_object_get(row, section->columns[0].figure))) continue;
        (section->timed ? report_start_line : report_start_counts)(&sheet, row, headed);
        for (size_t i = 0; i < section->count; i++) {
            if (visible[i]) put_shown(&sheet, &section->columns[i], row);
        }
        if (section->by_position) put_positions(&sheet, row);
    }
    sheet_write(&sheet, format, out);
    sheet_free(&sheet);
    json_decref(headed);
    free(visible);
}

static void write_legend(const json_t *rows, Format format, Text *out) {
    if (any_has(rows, "num_drafts", -1)) {
        note_write(out, format,
                   "Acceptance length is 1 + accepted / drafts, pooled over rounds, with a 95%% "
                   "bootstrap interval over traces.");
    }
    if (any_row(rows, row_has_few_traces)) {
        note_write(out, format, "With fewer than %d traces, that interval is too narrow.",
                   TRACES_FOR_AN_INTERVAL);
    }
    if (any_row(rows, row_skips_drafts)) {
        note_write(out, format,
                   "It leaves out rounds with no draft; tokens per round counts them too.");
    }
    if (any_has(rows, "oracle_acceptance_length", 0)) {
        note_write(
            out, format,
            "The oracle picks each round's draft length, up to the run's, and so wastes no draft.");
    }
    if (any_has(rows, "lenient_share", -1)) {
        note_write(out, format,
                   "Lenient tokens are those that the exact rule would have rejected.");
    }
    if (any_has(rows, "request_tokens_per_s", 0)) note_write(out, format, CATEGORY_SPEED_NOTE);
    if (any_has(rows, "round_us", 0)) {
        note_write(out, format,
                   "Times are means over decode steps; tokens/s and speed-up leave out prefill.%s",
                   any_has(rows, "num_repeats", 1) ? " Their 95% intervals are over repeats." : "");
    }
}

// `split` is a field that the rows have beyond those of the results, or NULL.
static void write_rows(const Results *results, const json_t *rows, const char *split, Format format,
                       Text *out) {
    if (format_is_for_programs(format)) {
        objects_write(rows, format, out);
        return;
    }
    json_t *fields = varying_fields(results);
    if (split) json_object_set_new(fields, split, json_null());
    for (size_t i = 0; section_at(i); i++) {
        write_section(section_at(i), rows, fields, format, out);
    }
    write_legend(rows, format, out);
    report_notes(results, format, out);
    json_decref(fields);
}

void report_results(const Results *results, Format format, Text *out) {
    json_t *rows = results_rows(results);
    write_rows(results, rows, NULL, format, out);
    json_decref(rows);
}

json_t *report_bare_row(const Result *result) {
    json_t *row = json_object(), *value;
    const char *name;
    json_object_foreach(result->row, name, value) {
        bool is_figure = json_is_number(value) ||
                         json_object_get(json_array_get(result->figures, 0), name) != NULL;
        if (!is_figure || json_object_get(result->settings, name))
            json_object_set(row, name, value);
    }
    return row;
}

void report_add_categories(const Result *result, const json_t *pools, json_t *rows) {
    json_t *categories = result_categories(result, pools), *bare = report_bare_row(result);
    for (size_t i = 0; i < json_array_size(categories); i++) {
        json_t *row = json_copy(bare);
        json_object_update(row, json_array_get(categories, i));
        json_array_append_new(rows, row);
    }
    json_decref(bare);
    json_decref(categories);
}

void report_by_category(const Results *results, Format format, Text *out) {
    json_t *rows = json_array();
    for (size_t i = 0; i < results->count; i++)
        report_add_categories(&results->items[i], NULL, rows);
    write_rows(results, rows, "category", format, out);
    json_decref(rows);
}

static void add_kernel_rows(const Result *result, const Table *kernels, json_t *rows) {
    for (size_t line = 0; kernels && line < kernels->rows; line++) {
        json_t *row = report_bare_row(result);
        for (size_t i = 0; i < kernels->column_count; i++) {
            const Column *column = &kernels->columns[i];
            switch (column->type) {
            case COLUMN_INT: json_put_int(row, column->name, column->ints[line]); break;
            case COLUMN_REAL: json_put_real(row, column->name, column->reals[line]); break;
            case COLUMN_TEXT: json_put_text(row, column->name, column->texts[line]); break;
            }
        }
        json_array_append_new(rows, row);
    }
}

static void write_kernel_sheet(const Results *results, const json_t *rows, Format format,
                               Text *out) {
    json_t *fields = varying_fields(results);
    json_object_update_new(fields, json_pack("{sn sn sn}", "phase", "operation", "kernel"));
    write_section(&kernel_section, rows, fields, format, out);
    report_notes(results, format, out);
    json_decref(fields);
}

bool report_kernels(const Results *results, Format format, Text *out, Error *err) {
    json_t *rows = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < results->count; i++) {
        Record record;
        ok = run_read(&results->items[i].run, &record, err);
        add_kernel_rows(&results->items[i], record_table(&record, "kernels"), rows);
        record_free(&record);
    }
    if (ok && json_array_size(rows) == 0) {
        ok = error_input(err, "no run has kernel times; they need a replay with time_kernels = on");
    }
    if (ok && format_is_for_programs(format)) objects_write(rows, format, out);
    if (ok && !format_is_for_programs(format)) write_kernel_sheet(results, rows, format, out);
    json_decref(rows);
    return ok;
}
