// DeepSeek-V2.5 to V3.2. Their templates leave tool definitions out of the prompt.
#include "traces/chat/format.h"

#include <string.h>

#define BEGIN "<｜begin▁of▁sentence｜>"
#define END "<｜end▁of▁sentence｜>"
#define USER "<｜User｜>"
#define ASSISTANT "<｜Assistant｜>"
#define TOOL(part) "<｜tool▁" part "｜>"

// V3.1 simplified tool calls, and made thinking a switch.
static bool is_hybrid(const Chat *chat) {
    return chat->format == &deepseek_v31_format;
}

static void append_calls(const Chat *chat, const Message *message, Text *out) {
    if (message->call_count == 0) return;
    text_append(out, TOOL("calls▁begin"));
    for (size_t i = 0; i < message->call_count; i++) {
        const ToolCall *call = &message->calls[i];
        if (is_hybrid(chat)) {
            text_printf(out, TOOL("call▁begin") "%s" TOOL("sep") "%s", call->name, call->arguments);
        } else {
            text_printf(out, "%s" TOOL("call▁begin") "function" TOOL("sep") "%s\n```json\n%s\n```",
                        i ? "\n" : "", call->name, call->arguments);
        }
        text_append(out, TOOL("call▁end"));
    }
    text_append(out, TOOL("calls▁end"));
}

// Earlier replies lose their reasoning, in the revisions whose template knows of any.
static Bytes shown_content(const Chat *chat, const Message *message, bool after_tool) {
    Bytes content = whole_text(&message->content);
    if (is_hybrid(chat)) {
        return after_tool || message->call_count > 0 ? content : after_first(content, THINK_END);
    }
    return chat->source && !strstr(chat->source, THINK_END) ? content
                                                            : after_last(content, THINK_END);
}

static void open_reply(const Chat *chat, bool after_tool, bool thinking, Text *out) {
    if (after_tool) {
        if (!is_hybrid(chat)) text_append(out, TOOL("outputs▁end"));
    } else if (is_hybrid(chat)) {
        text_append(out, thinking ? ASSISTANT THINK_BEGIN : ASSISTANT THINK_END);
    } else {
        text_append(out, thinking ? ASSISTANT THINK_BEGIN "\n" : ASSISTANT);
    }
}

// Some revisions put a line end between the outputs of tools.
static const char *output_separator(const Chat *chat) {
    if (!chat->source) return chat->thinking ? "" : "\n";
    bool parted = strstr(chat->source, "'\n" TOOL("output▁begin")) ||
                  strstr(chat->source, "'\\n" TOOL("output▁begin"));
    return parted ? "\n" : "";
}

static void append_system_messages(const Chat *chat, const Conversation *shown, Text *out) {
    const char *separator = "";
    for (size_t i = 0; i < shown->count; i++) {
        if (shown->messages[i].role != ROLE_SYSTEM) continue;
        text_append(out, separator);
        append_text(out, &shown->messages[i].content);
        separator = "\n\n";
    }
    // V2-Chat-0628, whose template gathers no system prompt, ends each with a blank line.
    if (chat->source && !strstr(chat->source, "system_prompt")) text_append(out, separator);
}

static void prompt(const Chat *chat, const Conversation *shown, Text *out) {
    text_append(out, BEGIN);
    append_system_messages(chat, shown, out);
    bool after_tool = false;
    for (size_t i = 0; i < shown->count; i++) {
        const Message *message = &shown->messages[i];
        if (message->role == ROLE_SYSTEM) continue;
        if (message->role == ROLE_USER) {
            text_append(out, USER);
            append_text(out, &message->content);
        } else if (message->role == ROLE_TOOL) {
            if (!is_hybrid(chat))
                text_append(out, after_tool ? output_separator(chat) : TOOL("outputs▁begin"));
            text_append(out, TOOL("output▁begin"));
            append_text(out, &message->content);
            text_append(out, TOOL("output▁end"));
        } else {
            open_reply(chat, after_tool, false, out);
            append_span(out, shown_content(chat, message, after_tool));
            append_calls(chat, message, out);
            text_append(out, END);
        }
        after_tool = message->role == ROLE_TOOL;
    }
    open_reply(chat, after_tool, chat->thinking, out);
}

static void reply(const Chat *chat, const Conversation *shown, const Message *message, Text *out) {
    bool after_tool = shown->count > 0 && shown->messages[shown->count - 1].role == ROLE_TOOL;
    ReasoningState state = is_hybrid(chat) ? REASONING_CLOSED : REASONING_FREE;
    if (chat->thinking) state = after_tool ? REASONING_FREE : REASONING_OPEN;
    append_reply_text(out, message, state);
    append_calls(chat, message, out);
}

static const char *end_token(const Chat *chat, const Message *message) {
    (void)chat, (void)message;
    return END;
}

// V4 has the same tokens in another format, and its template never spells a turn so.
#define USER_TURN "'" USER "' + "
#define DEEPSEEK .prompt = prompt, .reply = reply, .end_token = end_token

const ChatFormat deepseek_v3_format = {
    .name = "deepseek-v3", .markers = {USER_TURN, ASSISTANT}, DEEPSEEK};
const ChatFormat deepseek_r1_format = {
    .name = "deepseek-r1", .markers = {USER_TURN, ASSISTANT THINK_BEGIN}, .thinks = true, DEEPSEEK};
const ChatFormat deepseek_v31_format = {.name = "deepseek-v3.1",
                                        .markers = {USER_TURN, ASSISTANT THINK_END},
                                        .can_switch = true,
                                        DEEPSEEK};
