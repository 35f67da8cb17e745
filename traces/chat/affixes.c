// Formats that put a prefix and a suffix around each message: plain, ChatML and the user's own.
#include "traces/chat/format.h"

#include <stdio.h>
#include <string.h>

static const char *const keys[] = {
    "begin",         "default_system", "generation_prompt", "end_token",        "system_prefix",
    "system_suffix", "user_prefix",    "user_suffix",       "assistant_prefix", "assistant_suffix",
    "tool_prefix",   "tool_suffix",
};

static const char *affix(const Chat *chat, Role role, const char *side) {
    char key[32];
    snprintf(key, sizeof key, "%s_%s", role_name(role), side);
    return json_text_or(chat->affixes, key, "");
}

static void set_affixes(Chat *chat, Role role, const char *prefix, const char *suffix) {
    char key[32];
    snprintf(key, sizeof key, "%s_prefix", role_name(role));
    json_put_text(chat->affixes, key, prefix);
    snprintf(key, sizeof key, "%s_suffix", role_name(role));
    json_put_text(chat->affixes, key, suffix);
}

static bool open_plain(Chat *chat, Error *err) {
    (void)err;
    chat->affixes = json_object();
    json_put_text(chat->affixes, "begin", chat->notes->begin_token);
    json_put_text(chat->affixes, "generation_prompt", "Assistant:");
    set_affixes(chat, ROLE_SYSTEM, "", "\n\n");
    set_affixes(chat, ROLE_USER, "User: ", "\n\n");
    set_affixes(chat, ROLE_ASSISTANT, "Assistant: ", chat->notes->end_token);
    set_affixes(chat, ROLE_TOOL, "Tool: ", "\n\n");
    return true;
}

static bool open_chatml(Chat *chat, Error *err) {
    (void)err;
    chat->affixes = json_object();
    json_put_text(chat->affixes, "end_token", "<|im_end|>");
    for (Role role = 0; role < ROLE_COUNT; role++) {
        char *prefix = string_format("<|im_start|>%s\n", role_name(role));
        set_affixes(chat, role, prefix, "<|im_end|>\n");
        free(prefix);
    }
    Bytes system = template_text_between(chat, "<|im_start|>system\n", "<|im_end|>");
    if (system.data) {
        json_object_set_new(chat->affixes, "default_system",
                            json_stringn(system.data, system.length));
    }
    return true;
}

static bool check_custom(Chat *chat, Error *err) {
    const char *key;
    json_t *value;
    json_object_foreach(chat->affixes, key, value) {
        size_t i = 0;
        while (i < COUNT_OF(keys) && !string_equals(key, keys[i])) i++;
        if (i == COUNT_OF(keys)) {
            return error_input(err,
                               "unknown key \"%.60s\"; there are ROLE_prefix and ROLE_suffix for "
                               "system, user, assistant and tool, and begin, default_system, "
                               "generation_prompt and end_token",
                               key);
        }
        if (!json_is_string(value)) return error_input(err, "%s must be text", key);
    }
    return true;
}

static void append_calls(Text *out, const Message *message) {
    for (size_t i = 0; i < message->call_count; i++) {
        text_printf(out, "%s<tool_call>\n{\"name\": \"%s\", \"arguments\": %s}\n</tool_call>",
                    i > 0 || message->content.length > 0 ? "\n" : "", message->calls[i].name,
                    message->calls[i].arguments);
    }
}

static const char *generation_prompt(const Chat *chat) {
    return json_text_or(chat->affixes, "generation_prompt", affix(chat, ROLE_ASSISTANT, "prefix"));
}

static void prompt(const Chat *chat, const Conversation *shown, Text *out) {
    text_append(out, json_text_or(chat->affixes, "begin", ""));
    const char *system = json_text_or(chat->affixes, "default_system", NULL);
    if (system && shown->count > 0 && shown->messages[0].role != ROLE_SYSTEM) {
        text_printf(out, "%s%s%s", affix(chat, ROLE_SYSTEM, "prefix"), system,
                    affix(chat, ROLE_SYSTEM, "suffix"));
    }
    for (size_t i = 0; i < shown->count; i++) {
        const Message *message = &shown->messages[i];
        text_append(out, affix(chat, message->role, "prefix"));
        append_text(out, &message->content);
        append_calls(out, message);
        text_append(out, affix(chat, message->role, "suffix"));
    }
    text_append(out, generation_prompt(chat));
}

// After "Assistant:" the model writes the space of "Assistant: " itself.
static void reply(const Chat *chat, const Conversation *shown, const Message *message, Text *out) {
    (void)shown;
    const char *prefix = affix(chat, ROLE_ASSISTANT, "prefix"), *given = generation_prompt(chat);
    if (string_starts_with(prefix, given)) text_append(out, prefix + strlen(given));
    append_reply_text(out, message, REASONING_FREE);
    append_calls(out, message);
}

static const char *end_token(const Chat *chat, const Message *message) {
    (void)message;
    return json_text_or(chat->affixes, "end_token", chat->notes->end_token);
}

#define WITH_AFFIXES .prompt = prompt, .reply = reply, .end_token = end_token

const ChatFormat plain_format = {.name = "plain", .open = open_plain, WITH_AFFIXES};
const ChatFormat custom_format = {.name = "custom", .open = check_custom, WITH_AFFIXES};
const ChatFormat chatml_format = {
    .name = "chatml", .markers = {"<|im_start|>"}, .open = open_chatml, WITH_AFFIXES};
const ChatFormat deepseek_v2_format = {.name = "deepseek-v2",
                                       .markers = {"'User: '", "'Assistant:'"},
                                       .open = open_plain,
                                       WITH_AFFIXES};
