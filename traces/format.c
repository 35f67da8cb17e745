#include "traces/format.h"

#include <math.h>
#include <string.h>

#define MAX_TEMPERATURE 100.0
#define MAX_ARRIVAL_SECONDS 1e10

Trace trace_empty(void) {
    return (Trace){.temperature = NAN, .top_p = NAN, .arrival_s = NAN};
}

void trace_free(Trace *trace) {
    free(trace->id);
    free(trace->category);
    free(trace->tokens);
    free(trace->accepted_per_round);
    free(trace->hash_ids);
    json_decref(trace->engine_report);
    *trace = trace_empty();
}

bool trace_set_lengths(Trace *trace, size_t prompt_length, size_t output_length, Error *err) {
    if (prompt_length == 0) return error_input(err, "the prompt is empty");
    if (prompt_length + output_length > MAX_TRACE_TOKENS) {
        return error_input(err, "the trace has %zu tokens, above the limit of %d",
                           prompt_length + output_length, MAX_TRACE_TOKENS);
    }
    trace->prompt_length = (int)prompt_length;
    trace->length = (int)(prompt_length + output_length);
    return true;
}

bool trace_set_tokens(Trace *trace, IntList *tokens, size_t prompt_length, Error *err) {
    if (!trace_set_lengths(trace, prompt_length, tokens->count - prompt_length, err)) return false;
    free(trace->tokens);
    trace->tokens = duplicate(tokens->items, tokens->count * sizeof *tokens->items); // no slack
    int_list_free(tokens);
    return true;
}

bool trace_read_sampling(Trace *trace, const json_t *record, Error *err) {
    if (!field_real(record, "temperature", 0, MAX_TEMPERATURE, &trace->temperature, err) ||
        !field_real(record, "top_p", 0, 1, &trace->top_p, err) ||
        !field_int(record, "top_k", -1, INT32_MAX, &trace->top_k, err)) {
        return false;
    }
    trace->top_k = max_int(trace->top_k, 0); // engines write -1 for none
    return trace->top_p != 0 || error_input(err, "top_p must be above 0");
}

static bool missing(const char *key, Error *err) {
    return error_input(err,
                       "%s is missing (`specsim import` converts other formats, and `specsim "
                       "record` answers prompts)",
                       key);
}

static bool read_lengths(Trace *trace, const json_t *record, Error *err) {
    int prompt = -1, output = -1;
    if (!field_int(record, "prompt_length", 0, MAX_TRACE_TOKENS, &prompt, err) ||
        !field_int(record, "output_length", 0, MAX_TRACE_TOKENS, &output, err)) {
        return false;
    }
    if (prompt < 0 || output < 0)
        return missing(prompt < 0 ? "prompt_length" : "output_length", err);
    return trace_set_lengths(trace, prompt, output, err);
}

static bool read_tokens(Trace *trace, const json_t *record, Error *err) {
    if (!field(record, "prompt_token_ids")) return missing("prompt_token_ids", err);
    if (!field(record, "output_token_ids")) return missing("output_token_ids", err);
    IntList tokens = {0};
    bool ok = field_ints(record, "prompt_token_ids", &tokens, err);
    size_t prompt_length = tokens.count;
    ok = ok && field_ints(record, "output_token_ids", &tokens, err) &&
         trace_set_tokens(trace, &tokens, prompt_length, err);
    int_list_free(&tokens);
    return ok;
}

bool trace_read_rounds(Trace *trace, const json_t *record, const char *key, Error *err) {
    IntList rounds = {0};
    bool ok = field_ints(record, key, &rounds, err);
    free(trace->accepted_per_round);
    trace->accepted_per_round = rounds.items;
    trace->round_count = (int)rounds.count;
    return ok;
}

void trace_report(Trace *trace, const char *key, json_t *value) {
    if (!value) return;
    if (!trace->engine_report) trace->engine_report = json_object();
    json_object_set_new(trace->engine_report, key, value);
}

static bool read_blocks(Trace *trace, const json_t *record, Error *err) {
    IntList ids = {0};
    bool ok =
        field_int(record, "hash_block_size", 1, MAX_TRACE_TOKENS, &trace->hash_block_size, err) &&
        (!trace->hash_block_size || field_ints(record, "hash_ids", &ids, err));
    trace->hash_ids = ids.items;
    trace->hash_count = (int)ids.count;
    return ok;
}

bool trace_check_names(const Trace *trace, Error *err) {
    const char *const names[][2] = {{"id", trace->id}, {"category", trace->category}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t length = names[i][1] ? strlen(names[i][1]) : 0;
        if (length <= MAX_NAME_BYTES) continue;
        return error_input(err, "the %s has %zu bytes, above the limit of %d", names[i][0], length,
                           MAX_NAME_BYTES);
    }
    return true;
}

bool trace_from_json(Trace *trace, const json_t *record, Error *err) {
    *trace = trace_empty();
    if (!json_is_object(record)) return error_input(err, "expected a JSON object");
    trace->category = string_copy("");
    static const char *const reported[] = {"engine", "engine_dtype", "engine_settings",
                                           "engine_counts"};
    for (size_t i = 0; i < COUNT_OF(reported); i++) {
        trace_report(trace, reported[i], json_incref(field(record, reported[i])));
    }
    bool lengths_only = json_is_true(field(record, "lengths_only"));
    return (lengths_only ? read_lengths : read_tokens)(trace, record, err) &&
           field_name(record, "id", &trace->id, err) &&
           field_name(record, "category", &trace->category, err) &&
           trace_read_sampling(trace, record, err) &&
           field_real(record, "arrival_s", 0, MAX_ARRIVAL_SECONDS, &trace->arrival_s, err) &&
           trace_read_rounds(trace, record, "accepted_per_round", err) &&
           read_blocks(trace, record, err);
}

static void append_quoted(Text *line, const char *string) {
    text_append(line, "\"");
    for (; *string; string++) {
        if (*string == '"' || *string == '\\') text_append(line, "\\");
        if ((unsigned char)*string < ' ') {
            text_printf(line, "\\u%04x", *string);
        } else {
            text_append_bytes(line, string, 1);
        }
    }
    text_append(line, "\"");
}

// The fewest digits that read back as the same number.
static void append_real(Text *line, const char *key, double value) {
    if (isnan(value)) return;
    text_printf(line, ",\"%s\":", key);
    text_append_real(line, value + 0.0); // -0 becomes 0
}

// Token ids are nearly all of a file, and printf would be most of the time to write it.
static void append_ints(Text *line, const char *key, const int32_t *values, int count) {
    text_printf(line, ",\"%s\":[", key);
    for (int i = 0; i < count; i++) {
        char digits[12], *end = digits + sizeof digits, *start = end;
        uint32_t rest = values[i];
        do *--start = (char)('0' + rest % 10);
        while (rest /= 10);
        if (i > 0) *--start = ',';
        text_append_bytes(line, start, end - start);
    }
    text_append(line, "]");
}

void trace_format(const Trace *trace, Text *line) {
    int output_length = trace->length - trace->prompt_length;
    text_append(line, "{\"id\":");
    append_quoted(line, trace->id);
    if (trace->category && *trace->category) {
        text_append(line, ",\"category\":");
        append_quoted(line, trace->category);
    }
    append_real(line, "temperature", trace->temperature);
    append_real(line, "top_p", trace->top_p);
    if (trace->top_k > 0) text_printf(line, ",\"top_k\":%d", trace->top_k);
    append_real(line, "arrival_s", trace->arrival_s);
    if (trace->tokens) {
        append_ints(line, "prompt_token_ids", trace->tokens, trace->prompt_length);
        append_ints(line, "output_token_ids", trace->tokens + trace->prompt_length, output_length);
    } else {
        text_printf(line, ",\"lengths_only\":true,\"prompt_length\":%d,\"output_length\":%d",
                    trace->prompt_length, output_length);
    }
    if (trace->hash_count > 0) {
        text_printf(line, ",\"hash_block_size\":%d", trace->hash_block_size);
        append_ints(line, "hash_ids", trace->hash_ids, trace->hash_count);
    }
    if (trace->round_count > 0) {
        append_ints(line, "accepted_per_round", trace->accepted_per_round, trace->round_count);
    }
    char *members =
        json_dumps(trace->engine_report, JSON_COMPACT | JSON_EMBED | JSON_REAL_PRECISION(15));
    if (members) text_printf(line, ",%s", members);
    free(members);
    text_append(line, "}\n");
}
