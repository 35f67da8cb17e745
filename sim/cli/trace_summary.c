#include "sim/cli/trace_summary.h"

#include "base/io/sheet.h"

static void add_lengths(TraceLengths *lengths, const Trace *trace) {
    sample_add(&lengths->prompts, trace->prompt_length);
    sample_add(&lengths->outputs, trace->length - trace->prompt_length);
}

void trace_summary_add(TraceSummary *summary, const Trace *trace) {
    if (!summary->rows) summary->rows = json_object();
    size_t count = json_object_size(summary->rows);
    size_t row = json_int_or(summary->rows, trace->category, (int64_t)count);
    if (row == count) {
        json_put_int(summary->rows, trace->category, (int64_t)row);
        summary->categories =
            grow(summary->categories, &summary->capacity, row + 1, sizeof(TraceLengths));
        summary->categories[row] = (TraceLengths){0};
    }
    add_lengths(&summary->categories[row], trace);
    add_lengths(&summary->all, trace);
    sample_add(&summary->temperatures, trace->temperature);
    sample_add(&summary->arrivals, trace->arrival_s);
    summary->lengths_only += !trace->tokens;
    summary->with_rounds += trace->round_count > 0;
    summary->rounds += trace->round_count;
    for (int i = 0; i < trace->round_count; i++) summary->accepted += trace->accepted_per_round[i];
}

static void put_lengths(Sheet *sheet, const char *const headings[3], Sample *lengths) {
    sheet_put(sheet, headings[0], ALIGN_RIGHT, "%.0f",
              sample_mean(lengths) * (double)lengths->count);
    sheet_put(sheet, headings[1], ALIGN_RIGHT, "%.0f", sample_quantile(lengths, 0.5));
    sheet_put(sheet, headings[2], ALIGN_RIGHT, "%.0f..%.0f", sample_quantile(lengths, 0),
              sample_quantile(lengths, 1));
}

static void put_row(Sheet *sheet, const char *category, TraceLengths *lengths) {
    static const char *const prompt[] = {"prompt tokens", "prompt median", "prompt range"};
    static const char *const output[] = {"output tokens", "output median", "output range"};
    sheet_add_row(sheet);
    sheet_put(sheet, "category", ALIGN_LEFT, "%s", category);
    sheet_put(sheet, "traces", ALIGN_RIGHT, "%zu", lengths->prompts.count);
    put_lengths(sheet, prompt, &lengths->prompts);
    put_lengths(sheet, output, &lengths->outputs);
}

static void write_notes(TraceSummary *summary, Text *out) {
    size_t total = summary->all.prompts.count;
    Sample *temperatures = &summary->temperatures, *arrivals = &summary->arrivals;
    if (temperatures->count) {
        double low = sample_quantile(temperatures, 0), high = sample_quantile(temperatures, 1);
        text_printf(out, "temperature: %g", low);
        if (high > low) text_printf(out, " to %g", high);
        text_printf(out, " (%zu of %zu traces)\n", temperatures->count, total);
    }
    if (arrivals->count) {
        double span = sample_quantile(arrivals, 1) - sample_quantile(arrivals, 0);
        text_printf(out, "arrivals: over %.1f s", span);
        if (span > 0) text_printf(out, ", %.3g per second", (double)(arrivals->count - 1) / span);
        text_printf(out, " (%zu of %zu traces)\n", arrivals->count, total);
    }
    if (summary->with_rounds) {
        text_printf(
            out, "recorded acceptance length: %.3f, pooled over %.0f rounds (%zu of %zu traces)\n",
            1 + summary->accepted / summary->rounds, summary->rounds, summary->with_rounds, total);
    }
    if (summary->lengths_only) {
        text_printf(out, "lengths only, for acceptance = scripted (%zu of %zu traces)\n",
                    summary->lengths_only, total);
    }
}

void trace_summary_write(TraceSummary *summary, Text *out) {
    Sheet sheet = {0};
    const char *category;
    json_t *row;
    json_object_foreach(summary->rows, category, row) {
        put_row(&sheet, *category ? category : "(none)",
                &summary->categories[json_integer_value(row)]);
    }
    if (sheet.rows > 1) put_row(&sheet, "(all)", &summary->all);
    sheet_write(&sheet, FORMAT_TEXT, out);
    sheet_free(&sheet);
    write_notes(summary, out);
}

static void free_lengths(TraceLengths *lengths) {
    sample_free(&lengths->prompts);
    sample_free(&lengths->outputs);
}

void trace_summary_free(TraceSummary *summary) {
    for (size_t i = 0; i < json_object_size(summary->rows); i++)
        free_lengths(&summary->categories[i]);
    free_lengths(&summary->all);
    free(summary->categories);
    sample_free(&summary->temperatures);
    sample_free(&summary->arrivals);
    json_decref(summary->rows);
    *summary = (TraceSummary){0};
}
