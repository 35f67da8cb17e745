// GLM-4.7, GLM-4.7-Flash and GLM-5.
#include "base/io/unicode.h"
#include "traces/chat/format.h"

static void append_tools(const json_t *tools, Text *out) {
    text_append(out, "<|system|>\n# Tools\n\n"
                     "You may call one or more functions to assist with the user query.\n\n"
                     "You are provided with function signatures within <tools></tools> XML tags:\n"
                     "<tools>\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        append_json(out, json_array_get(tools, i), false);
        text_append(out, "\n");
    }
    text_append(out, "</tools>\n\nFor each function call, output the function name and arguments "
                     "within the following XML format:\n<tool_call>{function-name}"
                     "<arg_key>{arg-key-1}</arg_key><arg_value>{arg-value-1}</arg_value>"
                     "<arg_key>{arg-key-2}</arg_key><arg_value>{arg-value-2}</arg_value>"
                     "...</tool_call>");
}

static void append_call(const ToolCall *call, Text *out) {
    text_printf(out, "<tool_call>%s", call->name);
    json_t *arguments = json_loads(call->arguments, 0, NULL), *value;
    if (!json_is_object(arguments)) text_append(out, call->arguments); // broken, but it was written
    const char *key;
    json_object_foreach(arguments, key, value) {
        text_printf(out, "<arg_key>%s</arg_key><arg_value>", key);
        if (json_is_string(value)) {
            text_append(out, json_string_value(value));
        } else {
            append_json(out, value, false);
        }
        text_append(out, "</arg_value>");
    }
    json_decref(arguments);
    text_append(out, "</tool_call>");
}

static void append_stripped(Text *out, Bytes text) {
    const char *end = text.data + text.length, *start = utf8_skip_space(text.data, end);
    text_append_bytes(out, start, utf8_skip_space_back(start, end) - start);
}

static void append_answer(const Message *message, Text *out) {
    append_stripped(out, thought_of(message).answer);
    for (size_t i = 0; i < message->call_count; i++) append_call(&message->calls[i], out);
}

static void append_assistant(const Message *message, bool keeps_reasoning, Text *out) {
    Bytes reasoning = thought_of(message).reasoning;
    text_append(out, "<|assistant|>");
    if (keeps_reasoning && reasoning.length > 0) {
        text_append(out, THINK_BEGIN);
        append_stripped(out, reasoning);
    }
    text_append(out, THINK_END);
    append_answer(message, out);
}

static void prompt(const Chat *chat, const Conversation *shown, Text *out) {
    text_append(out, "[gMASK]<sop>");
    if (shown->tools) append_tools(shown->tools, out);
    size_t after_user = shown->count;
    while (after_user > 0 && shown->messages[after_user - 1].role != ROLE_USER) after_user--;
    for (size_t i = 0; i < shown->count; i++) {
        const Message *message = &shown->messages[i];
        if (message->role == ROLE_ASSISTANT) {
            append_assistant(message, i >= after_user, out);
        } else if (message->role == ROLE_TOOL) {
            bool first = i == 0 || shown->messages[i - 1].role != ROLE_TOOL;
            text_append(out, first ? "<|observation|><tool_response>" : "<tool_response>");
            append_text(out, &message->content);
            text_append(out, "</tool_response>");
        } else {
            text_printf(out, "<|%s|>", role_name(message->role));
            append_text(out, &message->content);
        }
    }
    text_printf(out, "<|assistant|>%s", chat->thinking ? THINK_BEGIN : THINK_END);
}

static void reply(const Chat *chat, const Conversation *shown, const Message *message, Text *out) {
    (void)shown;
    if (chat->thinking) {
        append_stripped(out, thought_of(message).reasoning);
        text_append(out, THINK_END);
    }
    append_answer(message, out);
}

// The model ends a reply by naming the next speaker.
static const char *end_token(const Chat *chat, const Message *message) {
    (void)chat;
    return message->call_count > 0 ? "<|observation|>" : "<|user|>";
}

const ChatFormat glm_format = {
    .name = "glm-4.7",
    .markers = {"[gMASK]<sop>", "'</think>' if", "reasoning_content.strip()"},
    .thinks = true,
    .can_switch = true,
    .prompt = prompt,
    .reply = reply,
    .end_token = end_token};
