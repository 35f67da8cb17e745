#include "base/io/escape.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/trace_summary.h"
#include "traces/tokenizer/tokenizer.h"

#include <string.h>

enum { DEFAULT_SHOWN = 3, EXCERPT_TOKENS = 80 };

static const Flag flags[] = {
    {.name = "model", .value = "DIR", .help = "the model whose tokenizer turns tokens into text"},
    {.name = "show", .value = "N", .help = "print the first N traces in full"},
    {.name = "id", .value = "ID", .help = "print only this trace, in full"},
    {.name = "json", .help = "print one JSON object per trace"},
    SET_FLAG,
};

typedef struct {
    Tokenizer *tokenizer; // without one, tokens are shown as ids
    const char *id;
    bool json, in_full, warned;
    int to_show;
    size_t seen;
    TraceSummary summary;
    Text shown;
} Listing;

static void put_decoded(json_t *row, const char *key, const Tokenizer *tokenizer,
                        const int32_t *tokens, int count) {
    Text text = {0};
    tokenizer_decode(tokenizer, tokens, count, &text);
    json_object_set_new(row, key, json_stringn(text_string(&text), text.length));
    text_free(&text);
}

static void print_json(const Listing *listing, const Trace *trace) {
    int output_length = trace->length - trace->prompt_length;
    json_t *row = json_object();
    json_put_text(row, "id", trace->id);
    json_put_text(row, "category", trace->category);
    json_put_int(row, "prompt_length", trace->prompt_length);
    json_put_int(row, "output_length", output_length);
    json_put_bool(row, "lengths_only", !trace->tokens);
    json_put_real(row, "temperature", trace->temperature);
    json_put_real(row, "arrival_s", trace->arrival_s);
    if (listing->tokenizer && trace->tokens) {
        put_decoded(row, "prompt", listing->tokenizer, trace->tokens, trace->prompt_length);
        put_decoded(row, "output", listing->tokenizer, trace->tokens + trace->prompt_length,
                    output_length);
    }
    print_json_line(row);
    json_decref(row);
}

// Every line gets a margin, so that no text can pass for a heading.
static void append_quoted(Text *out, Text *text) {
    text_append(out, "  | ");
    for (char *at = text->data, *end = at + text->length; at < end; at++) {
        size_t length = strcspn(at, "\n\t");
        char stop = at[length];
        at[length] = '\0';
        escape_for_terminal(out, at);
        at += length;
        if (at < end) text_append(out, stop == '\n' ? "\n  | " : stop == '\t' ? "\t" : "\\x00");
    }
    text_append(out, "\n");
}

// An excerpt is the tokens nearest to where prompt and output meet.
static void show_part(Listing *listing, const Trace *trace, bool is_prompt) {
    int length = is_prompt ? trace->prompt_length : trace->length - trace->prompt_length;
    int count = listing->in_full ? length : min_int(length, EXCERPT_TOKENS);
    Text *out = &listing->shown, text = {0};
    text_printf(out, "  %s, %d token%s", is_prompt ? "prompt" : "output", length,
                length == 1 ? "" : "s");
    if (trace->tokens && count < length)
        text_printf(out, ", the %s %d", is_prompt ? "last" : "first", count);
    text_append(out, "\n");
    if (!trace->tokens || count == 0) return;
    const int32_t *tokens = trace->tokens + trace->prompt_length - (is_prompt ? count : 0);
    if (listing->tokenizer) {
        tokenizer_decode(listing->tokenizer, tokens, count, &text);
    } else {
        for (int i = 0; i < count; i++) text_printf(&text, "%s%d", i ? " " : "", tokens[i]);
    }
    append_quoted(out, &text);
    text_free(&text);
}

static void show_trace(Listing *listing, const Trace *trace) {
    text_append(&listing->shown, listing->shown.length ? "\ntrace " : "trace ");
    escape_for_terminal(&listing->shown, trace->id);
    if (*trace->category) text_append(&listing->shown, ", category ");
    escape_for_terminal(&listing->shown, trace->category);
    text_append(&listing->shown, "\n");
    show_part(listing, trace, true);
    show_part(listing, trace, false);
}

static bool visit(void *context, Trace *trace, Error *err) {
    Listing *listing = context;
    if (listing->id && !string_equals(listing->id, trace->id)) return true;
    if (listing->tokenizer && !trace_check_tokens(trace, tokenizer_size(listing->tokenizer), err)) {
        if (!listing->warned) print_message("warning: trace %s: %s", trace->id, err->message);
        listing->warned = true;
        *err = (Error){0};
    }
    bool among_first = listing->seen++ < (size_t)listing->to_show;
    if (listing->json) {
        if (among_first || !listing->in_full) print_json(listing, trace);
        return true;
    }
    trace_summary_add(&listing->summary, trace);
    if (among_first) show_trace(listing, trace);
    return true;
}

static bool list_file(Listing *listing, const Settings *settings, const Arguments *arguments,
                      Error *err) {
    const char *path = arguments->operands.items[0];
    listing->to_show = listing->id || settings->model ? DEFAULT_SHOWN : 0;
    if (!flag_int(arguments, "show", 0, INT32_MAX, &listing->to_show, err)) return false;
    if (settings->model) {
        listing->tokenizer = tokenizer_open(settings->model, err);
        if (!listing->tokenizer) return false;
    }
    if (!traces_visit(path, &settings->filter, visit, listing, err)) return false;
    if (listing->seen == 0)
        return error_input(err, "%s: no trace has the id '%s'", path, listing->id);
    if (listing->json) return true;
    Text summary = {0};
    trace_summary_write(&listing->summary, &summary);
    if (listing->shown.length && !string_ends_with(summary.data, "\n\n"))
        text_append(&summary, "\n");
    print_text(&summary);
    print_text(&listing->shown);
    text_free(&summary);
    return true;
}

static Status list_traces(const Arguments *arguments, Error *err) {
    Listing listing = {.id = flag_text(arguments, "id", NULL),
                       .json = flag_given(arguments, "json"),
                       .in_full = flag_given(arguments, "id") || flag_given(arguments, "show")};
    Sweep sweep = {0};
    json_t *point = sweep_from_arguments(&sweep, &run_settings, NULL, arguments, err)
                        ? sweep_only_point(&sweep, err)
                        : NULL;
    Settings settings;
    if (point) settings_fill(&run_settings, point, &settings);
    bool ok = point && list_file(&listing, &settings, arguments, err);
    tokenizer_close(listing.tokenizer);
    trace_summary_free(&listing.summary);
    text_free(&listing.shown);
    json_decref(point);
    sweep_free(&sweep);
    return status_of(ok, err);
}

const Command traces_command = {
    .name = "traces",
    .summary = "show a trace file's counts, lengths, categories and text",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    WITH_FLAGS(flags),
    .details =
        "With --model it shows the start of three traces as text. The settings categories,\n"
        "min_tokens, max_tokens, max_traces and sample_traces select, as for 'specsim run'.\n",
    .run = list_traces};
