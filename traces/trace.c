#include "traces/trace.h"

#include "base/io/reader.h"
#include "base/io/writer.h"
#include "traces/format.h"
#include "traces/selection.h"

// A sample is known only at the end of the file, so its candidates wait.
static bool visit_sample(const Selection *selection, TraceSet *waiting, TraceVisitor *visit,
                         void *context, Error *err) {
    bool *drawn = selection_draw(selection), ok = true;
    for (size_t i = 0; ok && i < waiting->count; i++) {
        size_t line = waiting->items[i].line;
        ok = !drawn[i] || visit(context, &waiting->items[i], err) ||
             error_prefix(err, "%s:%zu", waiting->path, line);
    }
    free(drawn);
    return ok;
}

bool traces_visit(const char *path, const TraceFilter *filter, TraceVisitor *visit, void *context,
                  Error *err) {
    Reader reader;
    if (!reader_open(&reader, path, err)) return false;
    Selection selection = selection_start(filter);
    TraceSet waiting = {.path = string_copy(reader.stream.name)};
    bool ok = true, sampled = selection.filter->sample_traces > 0;
    json_t *record;
    while (ok && reader_json(&reader, &record, err)) {
        Trace trace;
        ok = trace_from_json(&trace, record, err);
        json_decref(record);
        trace.line = reader.line;
        ok = ok && selection_note(&selection, &trace, err);
        bool kept = ok && selection_keeps(&selection, &trace);
        if (kept && sampled) traces_add(&waiting, &trace);
        if (kept && !sampled) ok = visit(context, &trace, err);
        if (!ok) error_add_place(err, "%s:%zu", reader.stream.name, reader.line);
        trace_free(&trace);
    }
    ok = ok && !reader.failed &&
         (selection_check(&selection, err) || error_prefix(err, "%s", reader.stream.name)) &&
         (!sampled || visit_sample(&selection, &waiting, visit, context, err));
    traces_free(&waiting);
    selection_free(&selection);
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

const char *traces_name(const TraceSet *traces) {
    return traces->path ? traces->path : "traces";
}

bool traces_check(const TraceSet *traces, int vocabulary, int context, Error *err) {
    for (size_t i = 0; i < traces->count; i++) {
        const Trace *trace = &traces->items[i];
        if (trace_check_tokens(trace, vocabulary, err) && check_length(trace, context, err))
            continue;
        return error_prefix(err, "%s:%zu", traces_name(traces), trace->line);
    }
    return true;
}

Digest traces_digest(const TraceSet *traces) {
    Hasher *hasher = hasher_new();
    Text line = {0};
    for (size_t i = 0; i < traces->count; i++) {
        text_clear(&line);
        Trace contents = traces->items[i];
        contents.engine_report = NULL;
        trace_format(&contents, &line);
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
