#include "traces/trace.h"

#include "traces/format.h"
#include "traces/io/reader.h"
#include "traces/io/writer.h"

#include <string.h>

enum { MAX_CATEGORIES_SHOWN = 20 };

typedef struct {
    const TraceFilter *filter;
    json_t *first_lines; // by id
    json_t *categories;  // those met, as a set
    size_t kept;
} Selection;

// The length of the first name in a list. Of several '+' signs only the last joins, so that a
// category may be called "c++".
static size_t first_name_length(const char *list) {
    size_t length = strcspn(list, "+");
    length += strspn(list + length, "+");
    return list[length] ? length - 1 : length;
}

static const char *after_first_name(const char *list) {
    list += first_name_length(list);
    return *list ? list + 1 : list;
}

static bool is_listed(const char *list, const char *name) {
    for (; *list; list = after_first_name(list)) {
        if (first_name_length(list) == strlen(name) && string_starts_with(list, name)) return true;
    }
    return false;
}

static bool has_categories(const TraceFilter *filter) {
    return filter->categories && *filter->categories;
}

static bool passes(const Trace *trace, const Selection *selection) {
    const TraceFilter *filter = selection->filter;
    return (!has_categories(filter) || is_listed(filter->categories, trace->category)) &&
           trace->length >= filter->min_tokens &&
           (!filter->max_tokens || trace->length <= filter->max_tokens) &&
           (!filter->max_traces || selection->kept < (size_t)filter->max_traces);
}

static bool note_trace(Selection *selection, const Trace *trace, Error *err) {
    if (!trace->id) return error_input(err, "id is missing (`specsim import` adds ids)");
    int64_t first_line = json_int_or(selection->first_lines, trace->id, 0);
    if (first_line) {
        return error_input(err, "the id \"%.200s\" was already used on line %lld", trace->id,
                           (long long)first_line);
    }
    json_put_int(selection->first_lines, trace->id, (int64_t)trace->line);
    if (*trace->category) json_object_set(selection->categories, trace->category, json_null());
    return true;
}

static bool unknown_category(const Selection *selection, const char *list, Error *err) {
    Text known = {0};
    int shown = 0;
    for (void *at = json_object_iter(selection->categories); at && shown <= MAX_CATEGORIES_SHOWN;
         at = json_object_iter_next(selection->categories, at), shown++) {
        text_printf(&known, "%s%.60s", shown ? ", " : "",
                    shown < MAX_CATEGORIES_SHOWN ? json_object_iter_key(at) : "...");
    }
    error_set(err, ERROR_INPUT, "no trace has the category \"%.*s\"; the file has %s",
              (int)first_name_length(list), list, shown ? known.data : "no categories");
    text_free(&known);
    return false;
}

// A mistyped category would otherwise shrink the workload in silence.
static bool check_selection(const Selection *selection, Error *err) {
    size_t total = json_object_size(selection->first_lines);
    if (total == 0) return error_input(err, "the file has no traces");
    const char *list = has_categories(selection->filter) ? selection->filter->categories : "";
    for (; *list; list = after_first_name(list)) {
        if (json_object_getn(selection->categories, list, first_name_length(list))) continue;
        return unknown_category(selection, list, err);
    }
    if (selection->kept > 0) return true;
    return error_input(err, "none of its %zu traces passes categories, min_tokens and max_tokens",
                       total);
}

bool traces_visit(const char *path, const TraceFilter *filter, TraceVisitor *visit, void *context,
                  Error *err) {
    static const TraceFilter everything = {0};
    Reader reader;
    if (!reader_open(&reader, path, err)) return false;
    Selection selection = {.filter = filter ? filter : &everything,
                           .first_lines = json_object(),
                           .categories = json_object()};
    bool ok = true;
    json_t *record;
    while (ok && reader_json(&reader, &record, err)) {
        Trace trace;
        ok = trace_from_json(&trace, record, err);
        json_decref(record);
        trace.line = reader.line;
        ok = ok && note_trace(&selection, &trace, err);
        if (ok && passes(&trace, &selection)) {
            selection.kept++;
            ok = visit(context, &trace, err);
        }
        if (!ok) error_add_place(err, "%s:%zu", reader.stream.name, reader.line);
        trace_free(&trace);
    }
    ok = ok && !reader.failed &&
         (check_selection(&selection, err) || error_prefix(err, "%s", reader.stream.name));
    json_decref(selection.first_lines);
    json_decref(selection.categories);
    reader_close(&reader);
    return ok;
}

void traces_add(TraceSet *traces, Trace *trace) {
    traces->items = grow(traces->items, &traces->capacity, traces->count + 1, sizeof *trace);
    traces->items[traces->count++] = *trace;
    *trace = trace_empty();
}

static bool keep_trace(void *traces, Trace *trace, Error *err) {
    (void)err;
    traces_add(traces, trace);
    return true;
}

bool traces_load(TraceSet *traces, const char *path, const TraceFilter *filter, Error *err) {
    *traces = (TraceSet){.path = string_copy(path)};
    if (traces_visit(path, filter, keep_trace, traces, err)) return true;
    traces_free(traces);
    return false;
}

bool traces_save(const TraceSet *traces, const char *path, Error *err) {
    Writer writer = {0};
    Text line = {0};
    bool ok = writer_open(&writer, path, err);
    for (size_t i = 0; ok && i < traces->count; i++) {
        text_clear(&line);
        trace_format(&traces->items[i], &line);
        ok = writer_add(&writer, line.data, line.length, err);
    }
    ok = ok && writer_finish(&writer, err);
    writer_close(&writer);
    text_free(&line);
    return ok;
}

bool trace_check_tokens(const Trace *trace, int vocabulary, Error *err) {
    for (int i = 0; trace->tokens && i < trace->length; i++) {
        if (trace->tokens[i] >= 0 && trace->tokens[i] < vocabulary) continue;
        bool in_prompt = i < trace->prompt_length;
        return error_input(err,
                           "%s_token_ids[%d] is %d, outside the model's vocabulary of %d tokens; "
                           "was the trace made with another tokenizer?",
                           in_prompt ? "prompt" : "output",
                           in_prompt ? i : i - trace->prompt_length, trace->tokens[i], vocabulary);
    }
    return true;
}

static bool check_length(const Trace *trace, int context, Error *err) {
    if (trace->length <= context) return true;
    return error_input(err,
                       "the trace has %d tokens, more than the model's context of %d; "
                       "max_tokens = %d leaves such traces out",
                       trace->length, context, context);
}

bool traces_check(const TraceSet *traces, int vocabulary, int context, Error *err) {
    for (size_t i = 0; i < traces->count; i++) {
        const Trace *trace = &traces->items[i];
        if (trace_check_tokens(trace, vocabulary, err) && check_length(trace, context, err))
            continue;
        return error_prefix(err, "%s:%zu", traces->path ? traces->path : "traces", trace->line);
    }
    return true;
}

Digest traces_digest(const TraceSet *traces) {
    Hasher *hasher = hasher_new();
    Text line = {0};
    for (size_t i = 0; i < traces->count; i++) {
        text_clear(&line);
        trace_format(&traces->items[i], &line);
        hasher_add(hasher, line.data, line.length);
    }
    text_free(&line);
    return hasher_finish(hasher);
}

void traces_free(TraceSet *traces) {
    for (size_t i = 0; i < traces->count; i++) trace_free(&traces->items[i]);
    free(traces->items);
    free(traces->path);
    *traces = (TraceSet){0};
}
