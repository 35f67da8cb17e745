#include "traces/chat/format.h"

#include <string.h>

void append_text(Text *out, const Text *text) {
    append_span(out, whole_text(text));
}

void append_span(Text *out, Bytes span) {
    text_append_bytes(out, span.data, span.length);
}

Bytes whole_text(const Text *text) {
    return (Bytes){text_string(text), text->length};
}

Bytes after_first(Bytes text, const char *mark) {
    const char *found = memmem(text.data, text.length, mark, strlen(mark));
    if (!found) return text;
    found += strlen(mark);
    return (Bytes){found, text.data + text.length - found};
}

Bytes after_last(Bytes text, const char *mark) {
    for (Bytes rest; (rest = after_first(text, mark)).length < text.length;) text = rest;
    return text;
}

Thought thought_of(const Message *reply) {
    Bytes content = whole_text(&reply->content), rest = after_first(content, THINK_END);
    if (reply->reasoning.length > 0 || rest.length == content.length) {
        return (Thought){.reasoning = whole_text(&reply->reasoning), .answer = content};
    }
    Bytes before = {content.data, content.length - rest.length - strlen(THINK_END)};
    return (Thought){.reasoning = after_last(before, THINK_BEGIN),
                     .answer = after_last(rest, THINK_END)};
}

void append_reply_text(Text *out, const Message *reply, ReasoningState state) {
    if (state == REASONING_FREE && reply->reasoning.length == 0) {
        append_text(out, &reply->content);
        return;
    }
    Thought thought = thought_of(reply);
    if (state == REASONING_FREE) text_append(out, THINK_BEGIN);
    if (state != REASONING_CLOSED) {
        append_span(out, thought.reasoning);
        text_append(out, THINK_END);
    }
    append_span(out, thought.answer);
}

Bytes template_text_between(const Chat *chat, const char *opener, const char *closer) {
    for (const char *at = chat->source; at && (at = strstr(at, opener));) {
        at += strlen(opener);
        size_t length = strcspn(at, "<{}'\"");
        if (length > 0 && string_starts_with(at + length, closer)) return (Bytes){at, length};
    }
    return (Bytes){0};
}
