// A recorded request, and files of them. See docs/traces.md for the format.
#pragma once

#include "base/error.h"
#include "base/hash.h"

enum { MAX_TRACE_TOKENS = 1 << 21 }; // of prompt and output together
enum { MAX_NAME_BYTES = 1024 };      // of an id or a category, which stores keep at one width

typedef struct {
    char *id, *category; // the category is "" where the file gives none
    int32_t *tokens;     // the prompt, then the output; NULL where only the lengths are known
    int prompt_length;   // at least 1
    int length;          // of both; a trace with no output has no round
    double temperature, top_p, arrival_s; // NAN where absent
    int top_k;                            // 0 where absent
    int32_t *accepted_per_round;          // optional
    int round_count;
    // Optional. Prompts that begin with the same ids begin with the same tokens. Each id stands for
    // `hash_block_size` tokens, or the rest of the prompt; tokens past the last are the trace's
    // own.
    int32_t *hash_ids;
    int hash_count, hash_block_size;
    // Optional, for `diagnose`: an object of the engine's name, dtype, settings and own counts.
    // No run reads it, so it is no part of the digest.
    struct json_t *engine_report;
    size_t line; // in its file, for messages
} Trace;

typedef struct {
    char *path;
    Trace *items;
    size_t count, capacity;
} TraceSet;

// Zeroed values select everything.
typedef struct {
    const char *categories;     // names joined by '+'
    int min_tokens, max_tokens; // of prompt and output together
    int max_traces;             // the first so many that pass
    int sample_traces;          // or so many drawn from all that pass, across categories
    uint64_t sample_seed;
} TraceFilter;

// Keeps the traces that pass. Ids must be distinct, and an empty result is an error.
bool traces_load(TraceSet *traces, const char *path, const TraceFilter *filter, Error *err);
// The same for a file too large to hold. `visit` may keep a trace by leaving trace_empty() behind.
typedef bool TraceVisitor(void *context, Trace *trace, Error *err);
bool traces_visit(const char *path, const TraceFilter *filter, TraceVisitor *visit, void *context,
                  Error *err);
// Takes over `trace` and leaves it empty.
void traces_add(TraceSet *traces, Trace *trace);
// The file appears whole or not at all.
bool traces_save(const TraceSet *traces, const char *path, Error *err);
// For messages: the file, where there is one.
const char *traces_name(const TraceSet *traces);
// Refuses a token outside the vocabulary or a trace longer than the context, by file and line.
bool traces_check(const TraceSet *traces, int vocabulary, int context, Error *err);
bool trace_check_tokens(const Trace *trace, int vocabulary, Error *err);
// Of the traces' contents, however the file spelt them.
Digest traces_digest(const TraceSet *traces);
void trace_free(Trace *trace);
void traces_free(TraceSet *traces);
