// Chat formats: the text that a model reads for a conversation, and writes for a reply.
#pragma once

#include "traces/chat/conversation.h"
#include "traces/chat/jinja.h"
#include "traces/tokenizer/tokenizer.h"

typedef enum { THINKING_DEFAULT, THINKING_ON, THINKING_OFF } Thinking;

typedef struct ChatFormat ChatFormat;

typedef struct {
    const ChatFormat *format;
    const TokenizerNotes *notes;
    const char *source; // the template that runs, or the model's if it is of this format; or NULL
    json_t *affixes;    // of the formats that are no more than role prefixes
    bool thinking;
    bool space_before_reply; // which belongs to the format, as in "Assistant: "
    const char *warning;     // for the user, or NULL

    // Where a template runs.
    Jinja jinja;
    const Tokenizer *tokenizer;
    json_t *templates, *variables;
    Thinking asked_thinking;
    char *ends[2]; // of an answer, and of tool calls
} Chat;

// `name` is a built-in format, a JSON file of role prefixes or a .jinja file. NULL is the model's
// own template, and `plain` where it has none. The tokenizer must outlive the chat.
bool chat_open(Chat *chat, const char *name, Thinking thinking, const Tokenizer *tokenizer,
               Error *err);
// The same with no Python: NULL is the built-in format that the model's template resembles.
bool chat_open_built_in(Chat *chat, const char *name, Thinking thinking,
                        const TokenizerNotes *notes, Error *err);
void chat_close(Chat *chat); // safe on a zeroed chat
const char *chat_name(const Chat *chat);
const char *chat_format_name(size_t index); // of the built-in ones; NULL after the last
// Sets the variables by which templates know the switch, unless it is at its default.
void chat_set_thinking(json_t *variables, Thinking thinking);

// The first `count` messages and the opening of a reply, as apply_chat_template gives them with
// add_generation_prompt=True.
bool chat_prompt(Chat *chat, const Conversation *conversation, size_t count, Text *out, Error *err);
// What the model would write after that prompt for message `index`, and if `finished` its end.
bool chat_reply(Chat *chat, const Conversation *conversation, size_t index, bool finished,
                Text *out, Error *err);
// What ends a reply; as a rule, one token.
const char *chat_end(const Chat *chat, bool calls_tools);
