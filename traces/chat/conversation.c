#include "traces/chat/conversation.h"

#include "base/io/fields.h"

#include <strings.h>

// The first rows are in the order of Role.
static const struct {
    const char *name;
    Role role;
} speakers[] = {
    {"system", ROLE_SYSTEM},  {"user", ROLE_USER},         {"assistant", ROLE_ASSISTANT},
    {"tool", ROLE_TOOL},      {"developer", ROLE_SYSTEM},  {"human", ROLE_USER},
    {"gpt", ROLE_ASSISTANT},  {"chatgpt", ROLE_ASSISTANT}, {"bing", ROLE_ASSISTANT},
    {"bard", ROLE_ASSISTANT}, {"model", ROLE_ASSISTANT},   {"function_call", ROLE_ASSISTANT},
    {"function", ROLE_TOOL},  {"observation", ROLE_TOOL},  {"function_response", ROLE_TOOL},
};

const char *role_name(Role role) {
    return speakers[role].name;
}

void append_json(Text *text, const json_t *value, bool compact) {
    char *json =
        json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) | (compact ? JSON_COMPACT : 0));
    text_append(text, json ? json : "null");
    free(json);
}

static void append_string(Text *text, const json_t *string) {
    text_append_bytes(text, json_string_value(string), json_string_length(string));
}

static bool read_content(Message *message, const json_t *content, Error *err) {
    if (!content || json_is_string(content)) {
        append_string(&message->content, content);
        return true;
    }
    if (json_is_object(content) && message->role == ROLE_TOOL) {
        append_json(&message->content, content, false);
        return true;
    }
    if (!json_is_array(content)) return error_input(err, "a message's content is not text");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        const json_t *text = json_is_string(part) ? part : field(part, "text");
        if (!json_is_string(text)) {
            return error_input(err, "a message has a part that is not text (%.40s)",
                               json_text_or(part, "type", "no type"));
        }
        append_string(&message->content, text);
    }
    return true;
}

static bool read_call(ToolCall *call, const json_t *definition, size_t position, Error *err) {
    const json_t *function = field(definition, "function");
    if (!function) function = definition;
    if (!field_name(function, "name", &call->name, err)) return false;
    if (!call->name) return error_input(err, "a tool call has no name");
    call->id = string_format("functions.%s:%zu", call->name, position);
    const json_t *arguments = field(function, "arguments");
    Text text = {0};
    call->given_as_text = !arguments || json_is_string(arguments);
    if (call->given_as_text) {
        text_append(&text, json_text_or(function, "arguments", "{}"));
    } else {
        append_json(&text, arguments, false);
    }
    call->arguments = text_take(&text);
    return field_name(definition, "id", &call->id, err);
}

// `calls` is a list of calls, one call, or NULL.
static bool read_calls(Message *message, const json_t *calls, size_t position, Error *err) {
    size_t count = json_is_array(calls) ? json_array_size(calls) : calls != NULL;
    if (count > 0) message->calls = NEW(ToolCall, count);
    while (message->call_count < count) {
        size_t i = message->call_count++;
        const json_t *call = json_is_array(calls) ? json_array_get(calls, i) : calls;
        if (!read_call(&message->calls[i], call, position + i, err)) return false;
    }
    return true;
}

// ShareGPT files give a call as JSON text, from the speaker "function_call".
static bool read_calls_in_text(Message *message, const char *text, size_t position, Error *err) {
    json_t *calls = json_loads(text, 0, NULL);
    bool ok = calls ? read_calls(message, calls, position, err)
                    : error_input(err, "a function_call message is not valid JSON");
    json_decref(calls);
    return ok;
}

bool message_read(Message *message, const json_t *definition, size_t position, Error *err) {
    if (string_equals(json_text_or(definition, "from", ""), "function_call")) {
        return read_calls_in_text(message, json_text_or(definition, "value", ""), position, err);
    }
    append_string(&message->reasoning, FIRST_FIELD(definition, "reasoning_content", "reasoning"));
    const json_t *calls = FIRST_FIELD(definition, "tool_calls", "function_call");
    const json_t *content = FIRST_FIELD(definition, "content", "value", "text");
    message->lacks_content = !content;
    message->from_developer = string_equals(json_text_or(definition, "role", ""), "developer");
    return read_content(message, content, err) && read_calls(message, calls, position, err) &&
           field_name(definition, "name", &message->name, err) &&
           field_name(definition, "tool_call_id", &message->call_id, err);
}

bool message_is_empty(const Message *message) {
    return message->content.length == 0 && message->reasoning.length == 0 &&
           message->call_count == 0;
}

void message_free(Message *message) {
    for (size_t i = 0; i < message->call_count; i++) {
        free(message->calls[i].id);
        free(message->calls[i].name);
        free(message->calls[i].arguments);
    }
    free(message->calls);
    free(message->name);
    free(message->call_id);
    text_free(&message->content);
    text_free(&message->reasoning);
}

static bool read_role(const json_t *definition, Role *role, Error *err) {
    const char *name = json_string_value(FIRST_FIELD(definition, "role", "from"));
    if (!name) return error_input(err, "a message has no role");
    for (size_t i = 0; i < COUNT_OF(speakers); i++) {
        *role = speakers[i].role;
        if (strcasecmp(name, speakers[i].name) == 0) return true;
    }
    return error_input(err, "a message has the unknown role \"%.40s\"", name);
}

// Bare functions, and a list given as JSON text, are brought to today's spelling.
static void read_tools(Conversation *conversation, json_t *given) {
    json_t *tools =
        json_is_string(given) ? json_loads(json_string_value(given), 0, NULL) : json_incref(given);
    if (json_array_size(tools) > 0) conversation->tools = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        json_array_append_new(conversation->tools,
                              field(tool, "type")
                                  ? json_incref(tool)
                                  : json_pack("{sssO}", "type", "function", "function", tool));
    }
    json_decref(tools);
}

// A tool's message that names no call answers the oldest one that is still open.
static void link_answers(Conversation *conversation) {
    const Message *caller = NULL;
    size_t answered = 0;
    for (size_t i = 0; i < conversation->count; i++) {
        Message *message = &conversation->messages[i];
        if (message->call_count > 0) {
            caller = message;
            answered = 0;
        }
        if (message->role != ROLE_TOOL || !caller || answered == caller->call_count) continue;
        if (!message->call_id) message->call_id = string_copy(caller->calls[answered].id);
        answered++;
    }
}

const json_t *record_messages(const json_t *record) {
    static const char *const keys[] = {"messages", "conversations", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *list = field(record, keys[i]);
        if (json_is_object(json_array_get(list, 0))) return list;
    }
    return NULL;
}

bool record_is_instruction(const json_t *record) {
    return json_is_string(field(record, "instruction")) && !record_messages(record) &&
           !FIELD_AMONG(record, "prompt", "question", "problem", "turns");
}

static bool read_instruction(Conversation *conversation, const json_t *record, Error *err) {
    const json_t *history = field(record, "history"),
                 *input = FIRST_FIELD(record, "input", "context");
    for (size_t i = 0; i < 2 * json_array_size(history); i++) {
        const json_t *said = json_array_get(json_array_get(history, i / 2), i % 2);
        if (!conversation_say(conversation, i % 2 ? ROLE_ASSISTANT : ROLE_USER, said, err))
            return false;
    }
    if (input && !json_is_string(input))
        return error_input(err, "an instruction's input is not text");
    Text *asked = &conversation_add(conversation, ROLE_USER)->content;
    append_string(asked, field(record, "instruction"));
    if (asked->length > 0 && json_string_length(input) > 0) text_append(asked, "\n\n");
    append_string(asked, input);
    if (asked->length == 0) return error_input(err, "the prompt is empty");
    const json_t *reply = FIRST_FIELD(record, "output", "response");
    if (json_is_string(reply))
        append_string(&conversation_add(conversation, ROLE_ASSISTANT)->content, reply);
    return true;
}

static bool check_count(size_t count, Error *err) {
    return count <= MAX_MESSAGES ||
           error_input(err, "more messages than the limit of %d", MAX_MESSAGES);
}

bool conversation_read(Conversation *conversation, const json_t *record, Error *err) {
    const json_t *list = record_messages(record), *system = field(record, "system");
    if (!check_count(json_array_size(list), err)) return false;
    if (json_string_length(system) > 0) {
        append_string(&conversation_add(conversation, ROLE_SYSTEM)->content, system);
    }
    json_t *variables = field(record, "chat_template_kwargs");
    if (json_is_object(variables)) conversation->variables = json_incref(variables);
    if (record_is_instruction(record)) return read_instruction(conversation, record, err);
    size_t calls = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *definition = json_array_get(list, i);
        Role role;
        if (!read_role(definition, &role, err)) return false;
        Message *message = conversation_add(conversation, role);
        if (!message_read(message, definition, calls, err)) return false;
        calls += message->call_count;
    }
    link_answers(conversation);
    read_tools(conversation, FIRST_FIELD(record, "tools", "functions"));
    return true;
}

Message *conversation_add(Conversation *conversation, Role role) {
    conversation->messages = grow(conversation->messages, &conversation->capacity,
                                  conversation->count + 1, sizeof(Message));
    Message *message = &conversation->messages[conversation->count++];
    *message = (Message){.role = role};
    return message;
}

bool conversation_say(Conversation *conversation, Role role, const json_t *text, Error *err) {
    if (!json_is_string(text)) return error_input(err, "a turn is missing, or is not text");
    if (!check_count(conversation->count + 1, err)) return false;
    append_string(&conversation_add(conversation, role)->content, text);
    return true;
}

static json_t *text_json(const Text *text) {
    return json_stringn(text_string(text), text->length);
}

static json_t *call_json(const ToolCall *call) {
    json_t *arguments = call->given_as_text
                            ? json_string(call->arguments)
                            : json_loads(call->arguments, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    return json_pack("{sssss{ssso}}", "id", call->id, "type", "function", "function", "name",
                     call->name, "arguments", arguments);
}

json_t *conversation_json(const Conversation *conversation, size_t count, bool has_developer_role) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const Message *message = &conversation->messages[i];
        const char *role =
            message->from_developer && has_developer_role ? "developer" : role_name(message->role);
        json_t *object = json_pack("{ss}", "role", role), *calls = json_array();
        if (!message->lacks_content)
            json_object_set_new(object, "content", text_json(&message->content));
        if (message->reasoning.length > 0) {
            json_object_set_new(object, "reasoning_content", text_json(&message->reasoning));
            json_object_set_new(object, "thinking", text_json(&message->reasoning));
        }
        if (message->name) json_put_text(object, "name", message->name);
        if (message->call_id) json_put_text(object, "tool_call_id", message->call_id);
        for (size_t j = 0; j < message->call_count; j++)
            json_array_append_new(calls, call_json(&message->calls[j]));
        if (message->call_count > 0) json_object_set(object, "tool_calls", calls);
        json_decref(calls);
        json_array_append_new(list, object);
    }
    return list;
}

void conversation_free(Conversation *conversation) {
    for (size_t i = 0; i < conversation->count; i++) message_free(&conversation->messages[i]);
    free(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->variables);
    *conversation = (Conversation){0};
}
