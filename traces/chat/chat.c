#include "base/file.h"
#include "traces/chat/format.h"

#include <string.h>
#include <strings.h>

enum { MAX_FORMAT_FILE_BYTES = 1 << 20 };

// The first whose markers are all in a template wins, so the more particular come first.
static const ChatFormat *const formats[] = {
    &deepseek_v31_format, &deepseek_r1_format,   &deepseek_v3_format, &deepseek_v2_format,
    &kimi_k25_format,     &kimi_thinking_format, &kimi_format,        &glm_format,
    &chatml_format,       &plain_format,
};

const char *chat_format_name(size_t index) {
    return index < COUNT_OF(formats) ? formats[index]->name : NULL;
}

static const ChatFormat *format_of_template(const char *source) {
    if (!*source) return &plain_format;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const char *const *markers = formats[i]->markers;
        bool fits = markers[0] != NULL;
        for (size_t j = 0; fits && j < COUNT_OF(formats[i]->markers) && markers[j]; j++) {
            fits = strstr(source, markers[j]) != NULL;
        }
        if (fits) return formats[i];
    }
    return NULL;
}

static const ChatFormat *format_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcasecmp(name, formats[i]->name) == 0) return formats[i];
    }
    return file_exists(name) ? &custom_format : NULL;
}

static bool unknown_format(const char *name, Error *err) {
    Text message = {0};
    if (name) {
        text_printf(&message, "there is no chat format or file \"%s\"", name);
    } else {
        text_append(&message, "the model's chat template is of no built-in format");
    }
    text_append(&message, "; --chat-format takes a JSON file of role prefixes, or one of ");
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        text_printf(&message, "%s%s", i ? ", " : "", formats[i]->name);
    }
    error_set(err, ERROR_INPUT, "%s", message.data);
    text_free(&message);
    return false;
}

bool chat_open(Chat *chat, const char *name, Thinking thinking, const TokenizerNotes *notes,
               Error *err) {
    const ChatFormat *own = format_of_template(notes->chat_template);
    const ChatFormat *format = name ? format_named(name) : own;
    if (!format) return unknown_format(name, err);
    *chat =
        (Chat){.format = format,
               .notes = notes,
               .source = format == own ? notes->chat_template : NULL,
               .thinking = thinking == THINKING_DEFAULT ? format->thinks : thinking == THINKING_ON};
    if (chat->thinking != format->thinks && !format->can_switch) {
        return error_input(err, "the chat format %s has no switch for thinking", format->name);
    }
    if (format != &custom_format) return !format->open || format->open(chat, err);
    chat->affixes = json_read_object(name, MAX_FORMAT_FILE_BYTES, err);
    return chat->affixes && (format->open(chat, err) || error_prefix(err, "%s", name));
}

void chat_close(Chat *chat) {
    json_decref(chat->affixes);
    *chat = (Chat){0};
}

const char *chat_name(const Chat *chat) {
    return chat->format->name;
}

void chat_prompt(const Chat *chat, const Conversation *conversation, size_t count, Text *out) {
    Conversation shown = *conversation;
    shown.count = count;
    chat->format->prompt(chat, &shown, out);
}

void chat_reply(const Chat *chat, const Conversation *conversation, size_t index, bool finished,
                Text *out) {
    Conversation shown = *conversation;
    shown.count = index;
    const Message *reply = &conversation->messages[index];
    chat->format->reply(chat, &shown, reply, out);
    if (finished) text_append(out, chat->format->end_token(chat, reply));
}
