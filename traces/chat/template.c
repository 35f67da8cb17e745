// The model's own chat template, as a chat format. A template writes only whole conversations, so
// what a reply looks like, and what ends it, is learnt from renderings with a marked reply.
#include "base/io/unicode.h"
#include "traces/chat/format.h"

#include <string.h>

#define MARK "specsimreplymark"
#define NEXT_MARK "specsimusermark"

static Bytes before(Bytes text, const char *mark) {
    const char *found = memmem(text.data, text.length, mark, strlen(mark));
    return found ? (Bytes){text.data, found - text.data} : text;
}

static bool has(Bytes text, const char *part) {
    return before(text, part).length < text.length;
}

static Bytes trimmed(Bytes text) {
    const char *end = text.data + text.length, *start = utf8_skip_space(text.data, end);
    return (Bytes){start, utf8_skip_space_back(start, end) - start};
}

static bool ends_with(Bytes text, const char *end) {
    size_t length = strlen(end);
    return text.length >= length && memcmp(text.data + text.length - length, end, length) == 0;
}

void chat_set_thinking(json_t *variables, Thinking thinking) {
    if (thinking == THINKING_DEFAULT) return;
    json_put_bool(variables, "thinking", thinking == THINKING_ON);
    json_put_bool(variables, "enable_thinking", thinking == THINKING_ON);
}

// Takes over `messages`.
static bool render(Chat *chat, const Conversation *conversation, json_t *messages, bool opens_reply,
                   Text *out, Error *err) {
    json_t *request = json_copy(chat->variables);
    json_object_update(request, conversation->variables);
    chat_set_thinking(request, chat->asked_thinking);
    json_object_set_new(request, "messages", messages);
    json_object_set(request, "tools", conversation->tools ? conversation->tools : json_null());
    json_object_set(request, "documents", json_null());
    json_put_bool(request, "add_generation_prompt", opens_reply);
    bool ok = jinja_ask(&chat->jinja, request, out, err) || error_prefix(err, "the chat template");
    json_decref(request);
    return ok;
}

static json_t *messages_of(const Chat *chat, const Conversation *conversation, size_t count) {
    return conversation_json(conversation, count, strstr(chat->source, "developer") != NULL);
}

bool template_prompt(Chat *chat, const Conversation *conversation, size_t count, Text *out,
                     Error *err) {
    return render(chat, conversation, messages_of(chat, conversation, count), true, out, err);
}

// What a whole conversation has from a reply's start: the part before its end token.
static void append_body(const Chat *chat, const Message *reply, Bytes rest, Text *out) {
    const char *end = chat->ends[reply->call_count > 0];
    size_t after = after_last(rest, end).length;
    if (after < rest.length) rest.length -= after + strlen(end);
    append_span(out, rest);
}

// Templates drop or move the reasoning of a past reply, which the model did write. So that follows
// the prompt's state, and the template gives only what comes after the answer.
static bool reply_by_mark(Chat *chat, const Conversation *conversation, size_t index, Bytes prompt,
                          Text *out, Error *err) {
    const Message *reply = &conversation->messages[index];
    prompt = trimmed(prompt);
    if (chat->space_before_reply) text_append(out, " ");
    append_reply_text(out, reply,
                      ends_with(prompt, THINK_BEGIN) ? REASONING_OPEN
                      : ends_with(prompt, THINK_END) ? REASONING_CLOSED
                                                     : REASONING_FREE);
    if (reply->call_count == 0) return true;
    json_t *messages = messages_of(chat, conversation, index + 1);
    json_put_text(json_array_get(messages, index), "content", MARK);
    Text whole = {0};
    bool ok = render(chat, conversation, messages, false, &whole, err);
    if (has(whole_text(&whole), MARK))
        append_body(chat, reply, after_last(whole_text(&whole), MARK), out);
    text_free(&whole);
    return ok;
}

static bool shows(Bytes text, Bytes part) {
    part = trimmed(part);
    return memmem(text.data, text.length, part.data, part.length) != NULL;
}

bool template_reply(Chat *chat, const Conversation *conversation, size_t index, Text *out,
                    Error *err) {
    const Message *reply = &conversation->messages[index];
    Text prompt = {0}, whole = {0};
    bool ok =
        template_prompt(chat, conversation, index, &prompt, err) &&
        render(chat, conversation, messages_of(chat, conversation, index + 1), false, &whole, err);
    bool goes_on =
        ok && whole.length > prompt.length && memcmp(whole.data, prompt.data, prompt.length) == 0;
    Bytes rest = goes_on ? (Bytes){whole.data + prompt.length, whole.length - prompt.length}
                         : (Bytes){"", 0};
    Thought thought = thought_of(reply);
    bool may_reason = !ends_with(trimmed(whole_text(&prompt)), THINK_END);
    size_t start = out->length;
    if (goes_on && shows(rest, thought.answer) && (!may_reason || shows(rest, thought.reasoning))) {
        append_body(chat, reply, rest, out);
    } else {
        ok = ok && reply_by_mark(chat, conversation, index, whole_text(&prompt), out, err);
    }
    if (ok && reply->call_count > 0 && !strstr(text_string(out) + start, reply->calls[0].name)) {
        ok = error_input(err, "the chat template does not write a reply's tool calls");
    }
    text_free(&prompt);
    text_free(&whole);
    return ok;
}

#define SAYS(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define ASKED "[" SAYS("user", "Hello")
#define ANSWERED ASKED "," SAYS("assistant", MARK)
#define CALL                                                                                       \
    "{\"id\": \"call00001\", \"type\": \"function\", \"function\": {\"name\": \"" MARK             \
    "\", \"arguments\": {}}}"
#define CALLED ASKED ", {\"role\": \"assistant\", \"tool_calls\": [" CALL "]}"

// Empty where the template refuses these messages.
static Text probe(Chat *chat, const char *messages, bool opens_reply, Error *err) {
    Text text = {0};
    if (!chat->jinja.spent)
        render(chat, &(Conversation){0}, json_loads(messages, 0, NULL), opens_reply, &text, err);
    return text;
}

static Bytes after_reply(const Text *rendering) {
    Bytes text = whole_text(rendering);
    return has(text, MARK) ? trimmed(before(after_last(text, MARK), NEXT_MARK)) : (Bytes){"", 0};
}

static Bytes last_added(const Tokenizer *tokenizer, Bytes text) {
    Bytes last = {"", 0};
    for (Bytes token; (token = tokenizer_first_added(tokenizer, text)).length; last = token) {
        text =
            (Bytes){token.data + token.length, text.data + text.length - token.data - token.length};
    }
    return last;
}

static char *copy_or(Bytes text, const char *fallback) {
    text = trimmed(text);
    return text.length ? string_format("%.*s", (int)text.length, text.data) : string_copy(fallback);
}

// GLM's replies end only where the next speaker is named.
static char *next_speaker(Chat *chat, const char *messages, const char *fallback, Error *err) {
    Text followed = probe(chat, messages, true, err);
    char *token = copy_or(tokenizer_first_added(chat->tokenizer, after_reply(&followed)), fallback);
    text_free(&followed);
    return token;
}

// As a rule, the first special token after a last reply.
static void learn_ends(Chat *chat, Bytes tail, Error *err) {
    if (tail.length == 0) {
        chat->ends[0] = next_speaker(chat, ANSWERED "," SAYS("user", NEXT_MARK) "]",
                                     chat->notes->end_token, err);
        chat->ends[1] =
            next_speaker(chat, ANSWERED "," SAYS("tool", NEXT_MARK) "]", chat->ends[0], err);
        return;
    }
    Bytes token = tokenizer_first_added(chat->tokenizer, tail);
    chat->ends[0] = copy_or(token.length ? token : tail, "");
    Text called = probe(chat, CALLED "]", false, err);
    tail = after_reply(&called);
    chat->ends[1] = has(tail, chat->ends[0])
                        ? string_copy(chat->ends[0])
                        : copy_or(last_added(chat->tokenizer, tail), chat->ends[0]);
    text_free(&called);
}

bool template_open(Chat *chat, const json_t *templates, Error *err) {
    Text unused = {0};
    bool ok = jinja_ask(&chat->jinja, templates, &unused, err);
    text_free(&unused);
    if (!ok) return error_prefix(err, "the chat template");
    chat->source = json_text_or(templates, "default", "");
    chat->variables =
        chat->notes->special_tokens ? json_copy(chat->notes->special_tokens) : json_object();
    Text prompt = probe(chat, ASKED "]", true, err), last = probe(chat, ANSWERED "]", false, err);
    learn_ends(chat, after_reply(&last), err);
    chat->thinking = ends_with(trimmed(whole_text(&prompt)), THINK_BEGIN);
    chat->space_before_reply = string_starts_with(text_string(&last), text_string(&prompt)) &&
                               string_starts_with(text_string(&last) + prompt.length, " " MARK);
    if (chat->asked_thinking != THINKING_DEFAULT && !strstr(chat->source, "thinking")) {
        chat->warning =
            "the chat template has no switch for thinking, so --thinking changes nothing";
    }
    text_free(&prompt);
    text_free(&last);
    if (!chat->jinja.spent) *err = (Error){0};
    return !chat->jinja.spent;
}
