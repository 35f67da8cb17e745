// The prompts that `record` gives a model: questions in turns, chats, text or token ids.
#pragma once

#include "traces/request.h"

typedef struct {
    Trace first;               // names, sampling settings and the first turn's prompt
    Conversation conversation; // so far; of a question only
    json_t *turns;             // a question's, or NULL
} Prompt;

typedef struct {
    char *name; // of the file
    Prompt *items;
    size_t count, capacity;
} PromptSet;

typedef struct {
    Codec *codec;
    const TraceFilter *filter; // lengths are those of the first prompt
    const char *category;      // for prompts that name none; may be NULL
    bool as_chat;              // a text prompt is a user's message
} PromptOptions;

// Any record that is no prompt is an error.
bool prompts_load(PromptSet *prompts, const char *path, const PromptOptions *options, Error *err);
void prompts_free(PromptSet *prompts);

int prompt_turn_count(const Prompt *prompt);
// Appends the token ids of a turn, counted from 0. `reply` answered the turn before it, and has no
// end token. Turns must come in order.
bool prompt_turn(Prompt *prompt, int turn, const IntList *reply, Codec *codec, IntList *ids,
                 Error *err);
