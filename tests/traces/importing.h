// Imports files written by a test, and describes the traces as text.
#pragma once

#include "base/file.h"
#include "tests/support/scratch.h"
#include "traces/import/import.h"
#include "traces/trace.h"

#include <math.h>

static inline void describe_tokens(const int32_t *tokens, int count, const Tokenizer *tokenizer,
                                   Text *out) {
    text_append(out, " [");
    if (tokenizer) tokenizer_decode(tokenizer, tokens, count, out);
    for (int i = 0; !tokenizer && i < count; i++) text_printf(out, "%s%d", i ? " " : "", tokens[i]);
    text_append(out, "]");
}

static inline void describe_trace(const Trace *trace, const Tokenizer *tokenizer, Text *out) {
    int prompt = trace->prompt_length, output = trace->length - prompt;
    text_printf(out, "%s%s%s", trace->id, *trace->category ? " " : "", trace->category);
    if (trace->tokens) {
        describe_tokens(trace->tokens, prompt, tokenizer, out);
        describe_tokens(trace->tokens + prompt, output, tokenizer, out);
    } else {
        text_printf(out, " %d+%d", prompt, output);
    }
    if (!isnan(trace->temperature)) text_printf(out, " T=%g", trace->temperature);
    if (!isnan(trace->arrival_s)) text_printf(out, " at %.9g", trace->arrival_s);
    if (trace->round_count)
        describe_tokens(trace->accepted_per_round, trace->round_count, NULL, out);
    text_append(out, "\n");
}

// A file of this text, with " for each ', which keeps JSON readable in a test.
static inline const char *write_input(const char *name, const char *text) {
    char *copy = keep_until_exit(string_copy(text));
    for (char *quote = copy; (quote = strchr(quote, '\''));) *quote = '"';
    return scratch_write(name, copy);
}

// A line for each trace, with text if any was tokenized; then the skips, or the error.
static inline const char *imported_with(ImportOptions options, const char *first,
                                        const char *second) {
    const char *paths[] = {write_input("a", first), second ? write_input("b", second) : NULL};
    Codec codec = {.model = "tests/data/text/model"};
    options.paths = paths;
    options.path_count = second ? 2 : 1;
    options.output = scratch_path("traces.jsonl");
    options.codec = &codec;
    ImportReport report;
    Error err;
    Text seen = {0};
    TraceSet traces = {0};
    bool ok = import_files(&options, &report, &err);
    if (ok) assert_ok(traces_load(&traces, options.output, NULL, &err), err);
    for (size_t i = 0; i < traces.count; i++)
        describe_trace(&traces.items[i], codec.tokenizer, &seen);
    for (const Skip *skip = report.skips; skip < report.skips + report.skip_count; skip++) {
        text_printf(&seen, "skipped %zu at %s: %s\n", skip->count, path_name(skip->place),
                    skip->reason);
    }
    if (report.recounted) text_printf(&seen, "recounted %zu\n", report.recounted);
    if (!ok) text_printf(&seen, "error: %s", err.message);
    traces_free(&traces);
    import_report_free(&report);
    codec_close(&codec);
    return keep_until_exit(text_take(&seen));
}

#define assert_imports(first, second, expected)                                                    \
    do {                                                                                           \
        const char *seen = imported_with((ImportOptions){0}, first, second);                       \
        cr_assert_str_eq(seen, expected, "got:\n%s", seen);                                        \
    } while (0)

#define assert_import_mentions(first, part)                                                        \
    do {                                                                                           \
        const char *seen = imported_with((ImportOptions){0}, first, NULL);                         \
        assert_contains(seen, part);                                                               \
    } while (0)
