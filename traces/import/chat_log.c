// ShareGPT conversations and OpenAI message logs.
#include "traces/import/importer.h"

static bool import_reply(Import *import, const LoggedExchange *exchange,
                         const Conversation *conversation, size_t index, int part, Error *err) {
    Codec *codec = import->options->codec;
    Trace trace = trace_empty();
    IntList tokens = {0};
    bool ok = codec_chat_prompt(codec, conversation, index, &tokens, err);
    size_t prompt_length = tokens.count;
    ok = ok && codec_chat_reply(codec, conversation, index, true, &tokens, err) &&
         trace_set_tokens(&trace, &tokens, prompt_length, err) &&
         import_trace(import, exchange, part, &trace, err);
    int_list_free(&tokens);
    trace_free(&trace);
    return ok;
}

bool import_conversation(Import *import, const LoggedExchange *exchange,
                         const Conversation *conversation, Error *err) {
    IntList replies = {0};
    bool asked = false; // many logs are cut so that they start with a reply
    for (size_t i = 0; i < conversation->count; i++) {
        const Message *message = &conversation->messages[i];
        asked = asked || message->role == ROLE_USER;
        if (asked && message->role == ROLE_ASSISTANT && !message_is_empty(message)) {
            int_list_add(&replies, (int32_t)i);
        }
    }
    bool ok = replies.count > 0 ||
              error_input(err, "no reply to a user's message (`specsim record` generates replies)");
    for (size_t i = 0; ok && i < replies.count; i++) {
        int part = replies.count > 1 ? (int)i + 1 : 0;
        ok = import_reply(import, exchange, conversation, replies.items[i], part, err);
    }
    int_list_free(&replies);
    return ok;
}

static bool recognises(const json_t *record) {
    return record_messages(record) || record_is_instruction(record) ||
           json_is_array(FIRST_FIELD(record, "messages", "conversations"));
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    Conversation conversation = {0};
    bool ok = conversation_read(&conversation, exchange->record, err) &&
              import_conversation(import, exchange, &conversation, err);
    conversation_free(&conversation);
    return ok;
}

const Importer chat_importer = {.name = "chat",
                                .summary = "ShareGPT conversations, OpenAI messages or Alpaca",
                                .recognises = recognises,
                                .convert = convert};
