// A chat, whichever way its file spelt it.
#pragma once

#include "base/json.h"
#include "base/text.h"

enum { MAX_MESSAGES = 10000 };

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, ROLE_COUNT } Role;

typedef struct {
    char *id, *name;
    char *arguments; // JSON text
    bool given_as_text;
} ToolCall;

typedef struct {
    Role role;
    bool from_developer; // a kind of system message
    bool lacks_content;  // which is not the same as empty, to a template
    Text content, reasoning;
    char *name, *call_id; // optional: the speaker, and the call that a tool answers
    ToolCall *calls;
    size_t call_count;
} Message;

typedef struct {
    Message *messages;
    size_t count, capacity;
    json_t *tools;     // their definitions as OpenAI's API spells them, or NULL
    json_t *variables; // the request's chat_template_kwargs, or NULL
} Conversation;

const char *role_name(Role role);

// The list of messages in an OpenAI or ShareGPT record, or NULL.
const json_t *record_messages(const json_t *record);
// Alpaca's or Dolly's: an instruction, with an optional input and reply.
bool record_is_instruction(const json_t *record);
// Appends the messages of either, and takes the record's tools and system prompt.
bool conversation_read(Conversation *conversation, const json_t *record, Error *err);
// Appends an empty message. Earlier messages may move.
Message *conversation_add(Conversation *conversation, Role role);
// Appends a turn of a benchmark, which must be a JSON string.
bool conversation_say(Conversation *conversation, Role role, const json_t *text, Error *err);
// The first `count` messages as OpenAI's API and transformers spell them.
json_t *conversation_json(const Conversation *conversation, size_t count, bool has_developer_role);
void conversation_free(Conversation *conversation);

// Fills in all but the role. `position` numbers the tool calls that have no id.
bool message_read(Message *message, const json_t *definition, size_t position, Error *err);
bool message_is_empty(const Message *message);
void message_free(Message *message);

// As Python's json.dumps(ensure_ascii=False) writes it, or with no spaces if `compact`.
void append_json(Text *text, const json_t *value, bool compact);
