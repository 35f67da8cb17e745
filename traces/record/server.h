// What vLLM's and SGLang's OpenAI-compatible servers take and give.
#pragma once

#include "traces/record/http.h"
#include "traces/record/prompts.h"

typedef struct {
    const char *name;        // as /v1/models gives it under owned_by
    const char *for_counts;  // what gives counts for each request
    const char *for_rounds;  // what gives them round by round; NULL if nothing does
    const char *for_metrics; // what gives /metrics those series
} ServerKind;

typedef struct {
    Http *http;
    const ServerKind *kind; // a general one where the server does not say
    char *model;            // its name there; NULL where the server lists none and none was given
    int context;            // MAX_TRACE_TOKENS where it does not say
    json_t *report;         // what it says of itself, for each trace's engine_report
} Endpoint;

typedef struct {
    uint64_t seed;
    Thinking thinking;
    bool ignore_end;
} ServerSampling;

// Asks the server what it serves. `model` is optional, and must be served unless `is_a_guess`.
bool server_open(Endpoint *server, const HttpOptions *options, const char *model, bool is_a_guess,
                 Error *err);
void server_close(Endpoint *server); // safe on a zeroed one
// Appends /metrics. False where the server has none.
bool server_scrape(const Endpoint *server, Text *out);

// Fills the call for one turn. `trace` has its id and sampling settings; `ids` may be empty.
void server_ask(const Endpoint *server, const ServerSampling *sampling, const Prompt *prompt,
                const Trace *trace, const IntList *ids, int max_tokens, HttpCall *call);
// Gives the trace the tokens and counts of an answered call. If `chat` is not NULL, the reply is
// appended to it.
bool server_read_answer(const Endpoint *server, const HttpCall *call, const IntList *ids,
                        Trace *trace, Conversation *chat, Error *err);
