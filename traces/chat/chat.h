// Chat formats: the text that a model reads for a conversation, and writes for a reply.
#pragma once

#include "traces/chat/conversation.h"
#include "traces/tokenizer/tokenizer.h"

typedef enum { THINKING_DEFAULT, THINKING_ON, THINKING_OFF } Thinking;

typedef struct ChatFormat ChatFormat;

typedef struct {
    const ChatFormat *format;
    const TokenizerNotes *notes;
    const char *source; // the model's template if it is of this format, else NULL
    json_t *affixes;    // of the formats that are no more than role prefixes
    bool thinking;
} Chat;

// `name` is a built-in format or a JSON file of role prefixes. NULL picks the format by the model's
// chat template, and `plain` where it has none. `notes` must outlive the chat.
bool chat_open(Chat *chat, const char *name, Thinking thinking, const TokenizerNotes *notes,
               Error *err);
void chat_close(Chat *chat); // safe on a zeroed chat
const char *chat_name(const Chat *chat);
const char *chat_format_name(size_t index); // of the built-in ones; NULL after the last

// The first `count` messages and the opening of a reply, as apply_chat_template gives them with
// add_generation_prompt=True.
void chat_prompt(const Chat *chat, const Conversation *conversation, size_t count, Text *out);
// What the model would write after that prompt for message `index`, and if `finished` its end
// token.
void chat_reply(const Chat *chat, const Conversation *conversation, size_t index, bool finished,
                Text *out);
