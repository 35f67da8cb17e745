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
    const TokenizerNotes *notes = tokenizer_notes(codec->tokenizer);
    if (chat_open(&codec->chat, codec->chat_format, codec->thinking, notes, err))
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

static bool encode_and_free(Codec *codec, Text *text, IntList *ids, Error *err) {
    bool ok = check_length(text->length, err) &&
              tokenizer_encode(codec->tokenizer, text->data, text->length, ids, err);
    text_free(text);
    return ok;
}

bool codec_chat_prompt(Codec *codec, const Conversation *conversation, size_t count, IntList *ids,
                       Error *err) {
    if (!codec_chat(codec, err)) return false;
    Text text = {0};
    chat_prompt(&codec->chat, conversation, count, &text);
    return encode_and_free(codec, &text, ids, err);
}

bool codec_chat_reply(Codec *codec, const Conversation *conversation, size_t index, bool finished,
                      IntList *ids, Error *err) {
    if (!codec_chat(codec, err)) return false;
    Text text = {0};
    chat_reply(&codec->chat, conversation, index, finished, &text);
    return encode_and_free(codec, &text, ids, err);
}
