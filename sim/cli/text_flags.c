#include "sim/cli/text_flags.h"

#include "base/io/unicode.h"
#include "base/overwrite.h"
#include "sim/cli/output.h"

#include <string.h>

bool codec_from_flags(Codec *codec, const char *model, const Arguments *arguments, Error *err) {
    *codec = (Codec){.model = model, .chat_format = flag_text(arguments, "chat-format", NULL)};
    const char *inputs[] = {model, codec->chat_format, flag_text(arguments, "prompts", NULL)};
    if (!overwrite_check(flag_text(arguments, "output", ""), inputs, COUNT_OF(inputs), err))
        return false;
    const char *category = flag_text(arguments, "category", "");
    if (!utf8_is_valid(category, strlen(category))) {
        return error_input(err, "--category is not valid UTF-8");
    }
    const char *thinking = flag_text(arguments, "thinking", NULL);
    if (thinking) codec->thinking = string_equals(thinking, "on") ? THINKING_ON : THINKING_OFF;
    if (codec->thinking == THINKING_OFF && !string_equals(thinking, "off")) {
        return error_input(err, "--thinking takes on or off, not '%s'", thinking);
    }
    bool for_server = !model && flag_given(arguments, "endpoint");
    if (!codec->chat_format && (!thinking || for_server)) return true;
    if (!model) return error_input(err, "--chat-format and --thinking need --model");
    return codec_chat(codec, err) != NULL; // so that a wrong name never passes unnoticed
}

void show_chat_format(const Codec *codec) {
    const Chat *chat = &codec->chat;
    if (!chat->format) return;
    if (chat->warning) print_message("warning: %s", chat->warning);
    bool guessed = !codec->chat_format && !*chat->notes->chat_template;
    print_message("chat format: %s%s%s", chat_name(chat), chat->thinking ? ", thinking" : "",
                  guessed ? ", as the model has no chat template (see --chat-format)" : "");
}

void help_chat_formats(Text *out) {
    text_append(out, "Chat formats:\n");
    for (size_t i = 0; chat_format_name(i); i++) text_printf(out, "  %s\n", chat_format_name(i));
}
