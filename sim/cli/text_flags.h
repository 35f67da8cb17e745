// What the commands that turn text into traces share.
#pragma once

#include "sim/cli/command.h"
#include "traces/codec.h"

#define TEXT_FLAGS                                                                                 \
    {.name = "output",                                                                             \
     .letter = 'o',                                                                                \
     .value = "FILE",                                                                              \
     .required = true,                                                                             \
     .help = "the trace file to write; - is standard output, and .gz compresses"},                 \
        {.name = "category", .value = "NAME", .help = "the category of records that name none"},   \
        {.name = "chat-format",                                                                    \
         .value = "NAME|FILE",                                                                     \
         .help =                                                                                   \
             "a named format, a .jinja file or role prefixes (default: the model's template)"},    \
    {                                                                                              \
        .name = "thinking", .value = "on|off",                                                     \
        .help = "sets the template's thinking and enable_thinking, or a format's switch"           \
    }

// Reads --chat-format and --thinking, and checks --output and --category. `model` may be NULL.
bool codec_from_flags(Codec *codec, const char *model, const Arguments *arguments, Error *err);
// Says which chat format was used, if one was.
void show_chat_format(const Codec *codec);
void help_chat_formats(Text *out);
