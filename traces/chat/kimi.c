// Moonlight and Kimi K2. Revisions differ in details that are read from the model's template.
#include "traces/chat/format.h"

#include <string.h>

#define SYSTEM "<|im_system|>"
#define MIDDLE "<|im_middle|>"
#define END "<|im_end|>"

static bool has_reasoning(const Chat *chat) {
    return chat->format != &kimi_format;
}

static void append_default_system(const Chat *chat, Text *out) {
    if (!chat->source && chat->format != &kimi_k25_format) {
        text_append(out, SYSTEM "system" MIDDLE
                                "You are Kimi, an AI assistant created by Moonshot AI." END);
    }
    Bytes text = template_text_between(chat, SYSTEM "system" MIDDLE, END);
    if (!text.data) return;
    text_printf(out, SYSTEM "system" MIDDLE "%.*s" END, (int)text.length, text.data);
    // One revision's next tag lacks its "-", so Jinja keeps the line end before it.
    const char *rest = text.data + text.length + strlen(END);
    if (*rest == '\n' && string_starts_with(rest + strspn(rest, "\n "), "{% ")) {
        text_append(out, "\n");
    }
}

static void append_calls(const Message *message, Text *out) {
    if (message->call_count == 0) return;
    text_append(out, "<|tool_calls_section_begin|>");
    for (size_t i = 0; i < message->call_count; i++) {
        text_printf(out, "<|tool_call_begin|>%s<|tool_call_argument_begin|>%s<|tool_call_end|>",
                    message->calls[i].id, message->calls[i].arguments);
    }
    text_append(out, "<|tool_calls_section_end|>");
}

static void append_message(const Chat *chat, const Message *message, bool keeps_reasoning,
                           Text *out) {
    Role role = message->role;
    text_printf(out, "<|im_%s|>%s" MIDDLE, role_name(role == ROLE_TOOL ? ROLE_SYSTEM : role),
                message->name && *message->name ? message->name : role_name(role));
    if (role == ROLE_ASSISTANT && has_reasoning(chat)) {
        text_printf(out, THINK_BEGIN "%s" THINK_END,
                    keeps_reasoning ? text_string(&message->reasoning) : "");
    }
    if (role == ROLE_TOOL) {
        text_printf(out, "## Return of %s\n", message->call_id ? message->call_id : "");
    }
    append_text(out, &message->content);
    append_calls(message, out);
    text_append(out, END);
}

// Reasoning is kept only in the tool calls that follow the last full answer.
static size_t first_with_reasoning(const Conversation *shown) {
    size_t first = shown->count;
    for (; first > 0; first--) {
        const Message *message = &shown->messages[first - 1];
        if (message->role == ROLE_ASSISTANT && message->call_count == 0) break;
    }
    return first;
}

static void prompt(const Chat *chat, const Conversation *shown, Text *out) {
    if (shown->tools) {
        text_append(out, SYSTEM "tool_declare" MIDDLE);
        append_json(out, shown->tools, !chat->source || strstr(chat->source, "separators="));
        text_append(out, END);
    }
    if (shown->count > 0 && shown->messages[0].role != ROLE_SYSTEM)
        append_default_system(chat, out);
    size_t first = chat->thinking ? first_with_reasoning(shown) : shown->count;
    for (size_t i = 0; i < shown->count; i++) {
        append_message(chat, &shown->messages[i], i >= first, out);
    }
    text_append(out, "<|im_assistant|>assistant" MIDDLE);
    if (chat->format->can_switch) {
        text_append(out, chat->thinking ? THINK_BEGIN : THINK_BEGIN THINK_END);
    }
}

static void reply(const Chat *chat, const Conversation *shown, const Message *message, Text *out) {
    (void)shown;
    if (chat->format == &kimi_thinking_format) text_append(out, THINK_BEGIN);
    append_reply_text(out, message, chat->thinking ? REASONING_OPEN : REASONING_CLOSED);
    append_calls(message, out);
}

static const char *end_token(const Chat *chat, const Message *message) {
    (void)chat, (void)message;
    return END;
}

#define KIMI .prompt = prompt, .reply = reply, .end_token = end_token

const ChatFormat kimi_format = {.name = "kimi-k2", .markers = {MIDDLE}, KIMI};
const ChatFormat kimi_thinking_format = {
    .name = "kimi-k2-thinking", .markers = {MIDDLE, THINK_BEGIN}, .thinks = true, KIMI};
const ChatFormat kimi_k25_format = {.name = "kimi-k2.5",
                                    .markers = {MIDDLE, "thinking is false"},
                                    .thinks = true,
                                    .can_switch = true,
                                    KIMI};
