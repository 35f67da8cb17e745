// One output of an engine, with whichever of its ids, text and lengths the response gave.
#pragma once

#include "traces/import/importer.h"

typedef struct {
    IntList prompt, output;           // empty where the response has no ids
    const json_t *text, *message;     // the output as a string, or as a chat message
    bool finished;                    // it ended by itself, not at a length limit
    int prompt_length, output_length; // as the engine counted; 0 where unknown
    const json_t *counted_in;         // optional: its own part of a response that has several
} Generation;

// Tokenizes what has no ids, taking the prompt from the request, and writes the trace.
bool import_generation(Import *import, const LoggedExchange *exchange, int part,
                       Generation *generation, Error *err);
// Reads a choice of a completion or chat completion.
bool generation_read_choice(Generation *generation, const json_t *response, size_t index,
                            Error *err);
// Reads prompt_tokens and completion_tokens.
bool generation_read_usage(Generation *generation, const json_t *usage, Error *err);
// Reads SGLang's counts, and the ids in its log-probabilities where there are no others.
bool generation_read_meta_info(Generation *generation, const json_t *meta_info, Error *err);
void generation_free(Generation *generation);
