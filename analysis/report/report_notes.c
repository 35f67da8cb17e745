// The lines under a table of results: labels, warnings and provenance.
#include "analysis/report/report.h"

#include "analysis/report/caveats.h"

#include <math.h>

static void tally(json_t *counts, const char *text) {
    if (text) json_put_int(counts, text, json_int_or(counts, text, 0) + 1);
}

// How many results have each item of the list `field`, in order of first appearance.
static json_t *tally_list(const Results *results, const char *field) {
    json_t *counts = json_object();
    for (size_t i = 0; i < results->count; i++) {
        const json_t *list = json_object_get(results->items[i].row, field);
        for (size_t j = 0; j < json_array_size(list); j++) {
            tally(counts, json_string_value(json_array_get(list, j)));
        }
    }
    return counts;
}

static void write_warnings(const Results *results, Format format, Text *out) {
    json_t *warnings = tally_list(results, "warnings"), *count;
    const char *warning;
    json_object_foreach(warnings, warning, count) {
        size_t runs = (size_t)json_integer_value(count);
        if (runs == results->count) {
            note_write(out, format, "warning: %s", warning);
        } else {
            note_write(out, format, "warning (%zu of %zu runs): %s", runs, results->count, warning);
        }
    }
    for (size_t i = 0; i < json_array_size(results->damaged); i++) {
        note_write(out, format, "warning: left out %s",
                   json_string_value(json_array_get(results->damaged, i)));
    }
    json_decref(warnings);
}

void report_warnings(const Results *results, Text *out) {
    write_warnings(results, FORMAT_TEXT, out);
}

static void tally_inputs(json_t *counts, const json_t *row) {
    for (const HashedInput *input = hashed_inputs; input < hashed_inputs + HASHED_INPUT_COUNT;
         input++) {
        const char *hash = json_text_or(row, input->hash, NULL);
        if (!hash) continue;
        char *text = string_format("%s %s (%.*s)", input->setting,
                                   json_text_or(row, input->setting, ""), SHOWN_HASH_DIGITS, hash);
        tally(counts, text);
        free(text);
    }
}

static void append_provenance(Text *line, const Result *result, Format format) {
    const json_t *provenance = result->run.provenance;
    text_printf(line, "Run on %s", json_text_or(provenance, "device", "an unknown device"));
    const char *dtype = json_text_or(result->row, "dtype", NULL);
    if (dtype) text_printf(line, " in %s", dtype);
    text_printf(line, " by specsim %s", json_text_or(result->row, "build", "(unknown build)"));
    if (format == FORMAT_TEXT) return;
    static const char *const details[] = {"commit", "compiler", "driver", "libraries", "clock_mhz"};
    for (size_t i = 0; i < COUNT_OF(details); i++) {
        const json_t *value = json_object_get(provenance, details[i]);
        if (!json_string_length(value) && !(json_number_value(value) > 0)) continue;
        text_printf(line, "; %s ", details[i]);
        value_write(line, value);
    }
}

// A line for each machine and build, with the inputs of all its runs.
static void write_provenance(const Results *results, Format format, Text *out) {
    json_t *lines = json_object(), *inputs, *unused;
    Text line = {0};
    for (size_t i = 0; i < results->count; i++) {
        text_clear(&line);
        append_provenance(&line, &results->items[i], format);
        if (!json_object_get(lines, text_string(&line)))
            json_object_set_new(lines, text_string(&line), json_object());
        if (format != FORMAT_TEXT)
            tally_inputs(json_object_get(lines, text_string(&line)), results->items[i].row);
    }
    const char *machine, *input;
    json_object_foreach(lines, machine, inputs) {
        text_clear(&line);
        json_object_foreach(inputs, input, unused) text_printf(&line, "; %s", input);
        note_write(out, format, "%s%s.", machine, text_string(&line));
    }
    text_free(&line);
    json_decref(lines);
}

static void write_fit(const Results *results, Format format, Text *out) {
    Sample logprobs = {0};
    for (size_t i = 0; i < results->count; i++) {
        sample_add(&logprobs, json_real_or(results->items[i].row, "logprob_per_token", NAN));
    }
    double lowest = sample_quantile(&logprobs, 0), highest = sample_quantile(&logprobs, 1);
    if (highest - lowest >= 0.01) {
        note_write(out, format,
                   "Fit: the text's log-probability under the target is %.2f to %.2f a token.",
                   lowest, highest);
    } else if (logprobs.count) {
        note_write(out, format, "Fit: the text's log-probability under the target is %.2f a token.",
                   lowest);
    }
    sample_free(&logprobs);
}

void report_notes(const Results *results, Format format, Text *out) {
    write_fit(results, format, out);
    write_provenance(results, format, out);
    report_caveats(results, format, out);
}

void report_caveats(const Results *results, Format format, Text *out) {
    json_t *labels = tally_list(results, "labels"), *unused;
    const char *label;
    json_object_foreach(labels, label, unused) {
        note_write(out, format, "%s: %s.", label, label_meaning(label));
    }
    json_decref(labels);
    write_warnings(results, format, out);
}
