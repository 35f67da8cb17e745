#include "traces/codec.h"

Tokenizer *codec_tokenizer(Codec *codec, Error *err) {
    if (codec->tokenizer) return codec->tokenizer;
    if (codec->model) {
        codec->tokenizer = tokenizer_open(codec->model, err);
    } else {
        error_set(err, ERROR_INPUT, "this record has text, so it needs a tokenizer: give --model");
    }
    codec->broken = !codec->tokenizer;
    return codec->tokenizer;
}

const Chat *codec_chat(Codec *codec, Error *err) {
    if (codec->chat.format) return &codec->chat;
    if (!codec_tokenizer(codec, err)) return NULL;
    if (chat_open(&codec->chat, codec->chat_format, codec->thinking, codec->tokenizer, err))
        return &codec->chat;
    chat_close(&codec->chat);
    codec->broken = true;
    return NULL;
}

void codec_close(Codec *codec) {
    chat_close(&codec->chat);
    tokenizer_close(codec->tokenizer);
    codec->tokenizer = NULL;
}

static bool check_length(size_t bytes, Error *err) {
    return bytes <= MAX_TEXT_BYTES ||
           error_input(err, "a prompt or output has more text than the limit of %d MiB",
                       MAX_TEXT_BYTES >> 20);
}

bool codec_text(Codec *codec, const json_t *string, bool is_prompt, IntList *ids, Error *err) {
    return check_length(json_string_length(string), err) && codec_tokenizer(codec, err) &&
           (is_prompt ? tokenizer_encode_prompt : tokenizer_encode)(
               codec->tokenizer, json_string_value(string), json_string_length(string), ids, err);
}

static bool encode_and_free(Codec *codec, bool written, Text *text, IntList *ids, Error *err) {
    codec->broken = codec->chat.jinja.spent;
    bool ok = written && check_length(text->length, err) &&
              tokenizer_encode(codec->tokenizer, text_string(text), text->length, ids, err);
    text_free(text);
    return ok;
}

bool codec_chat_prompt(Codec *codec, const Conversation *conversation, size_t count, IntList *ids,
                       Error *err) {
    if (!codec_chat(codec, err)) return false;
    Text text = {0};
    bool written = chat_prompt(&codec->chat, conversation, count, &text, err);
    return encode_and_free(codec, written, &text, ids, err);
}

bool codec_chat_reply(Codec *codec, const Conversation *conversation, size_t index, bool finished,
                      IntList *ids, Error *err) {
    if (!codec_chat(codec, err)) return false;
    Text text = {0};
    bool written = chat_reply(&codec->chat, conversation, index, finished, &text, err);
    return encode_and_free(codec, written, &text, ids, err);
}
