// The prompts that `record` gives a model: questions in turns, chats, text or token ids.
#pragma once

#include "traces/record/stops.h"
#include "traces/request.h"

typedef struct {
    Trace first;               // names, sampling settings and the first turn's tokens, if known
    json_t *text;              // to be continued, or NULL
    Conversation conversation; // so far, up to the message to answer; empty unless it is a chat
    json_t *turns;             // a question's, or NULL
    Stops stops;
    Digest record; // of all that its file says of it
} Prompt;

typedef struct {
    char *name; // of the file
    Prompt *items;
    size_t count, capacity;
    json_t *unapplied;      // the first line of each setting that has no effect, by name
    size_t unanswered_line; // the first with two user's messages in a row, or 0
} PromptSet;

typedef struct {
    Codec *codec;              // NULL leaves text to a server
    const TraceFilter *filter; // lengths are those of the first prompt
    const char *category;      // for prompts that name none; may be NULL
    bool as_chat;              // a text prompt is a user's message
    bool ignore_end;           // the tokenizer's and the chat format's end are no stops
} PromptOptions;

// Any record that is no prompt is an error.
bool prompts_load(PromptSet *prompts, const char *path, const PromptOptions *options, Error *err);
void prompts_free(PromptSet *prompts);

int prompt_turn_count(const Prompt *prompt);
// Appends the token ids of a turn, counted from 0. `reply` answered the turn before it, and has no
// end token of the model's. Turns must come in order.
bool prompt_turn(Prompt *prompt, int turn, const IntList *reply, Codec *codec, IntList *ids,
                 Error *err);
