// A family of chat formats is one file, and each format one row of the table in chat.c.
#pragma once

#include "traces/chat/chat.h"
#include "traces/tokenizer/vocabulary.h"

#define THINK_BEGIN "<think>"
#define THINK_END "</think>"

struct ChatFormat {
    const char *name;
    const char *markers[3];               // a template that contains these is of this format
    bool thinks, can_switch;              // by default, and whether the user may choose
    bool (*open)(Chat *chat, Error *err); // optional
    // `shown` holds the messages that precede the reply.
    void (*prompt)(const Chat *chat, const Conversation *shown, Text *out);
    void (*reply)(const Chat *chat, const Conversation *shown, const Message *reply, Text *out);
    const char *(*end_token)(const Chat *chat, const Message *reply);
};

extern const ChatFormat plain_format, chatml_format, custom_format, deepseek_v2_format,
    deepseek_v3_format, deepseek_r1_format, deepseek_v31_format, kimi_format, kimi_thinking_format,
    kimi_k25_format, glm_format;

void append_text(Text *out, const Text *text);
void append_span(Text *out, Bytes span);
Bytes whole_text(const Text *text);
// What follows the first or the last `mark`; all of `text` where there is none.
Bytes after_first(Bytes text, const char *mark);
Bytes after_last(Bytes text, const char *mark);

// A reply's two parts, whether it keeps its reasoning apart or in <think> tags in its content.
typedef struct {
    Bytes reasoning, answer;
} Thought;

Thought thought_of(const Message *reply);

// The reply's text after a prompt that has opened the reasoning, closed it, or not mentioned it.
typedef enum { REASONING_OPEN, REASONING_CLOSED, REASONING_FREE } ReasoningState;
void append_reply_text(Text *out, const Message *reply, ReasoningState state);

// The literal text between `opener` and `closer` in the model's template; data is NULL if none is.
Bytes template_text_between(const Chat *chat, const char *opener, const char *closer);

// template.c. It opens in a chat whose Jinja has started. `templates` are by name.
bool template_open(Chat *chat, const json_t *templates, Error *err);
bool template_prompt(Chat *chat, const Conversation *conversation, size_t count, Text *out,
                     Error *err);
bool template_reply(Chat *chat, const Conversation *conversation, size_t index, Text *out,
                    Error *err);
