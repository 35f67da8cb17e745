// A model's tokenizer and chat format, each opened when text first needs it. So files of token ids
// work with any model, and with none.
#pragma once

#include "traces/chat/chat.h"

enum { MAX_TEXT_BYTES = 16 << 20 }; // of one prompt or output

typedef struct {
    const char *model;       // its folder, or NULL
    const char *chat_format; // as chat_open takes it
    Thinking thinking;

    Tokenizer *tokenizer;
    Chat chat;
    bool broken; // the latest error was of these, not of the text
} Codec;

Tokenizer *codec_tokenizer(Codec *codec, Error *err);
const Chat *codec_chat(Codec *codec, Error *err);
void codec_close(Codec *codec);

// These append token ids. A prompt gets the tokens that the tokenizer adds to one.
bool codec_text(Codec *codec, const json_t *string, bool is_prompt, IntList *ids, Error *err);
bool codec_chat_prompt(Codec *codec, const Conversation *conversation, size_t count, IntList *ids,
                       Error *err);
bool codec_chat_reply(Codec *codec, const Conversation *conversation, size_t index, bool finished,
                      IntList *ids, Error *err);
