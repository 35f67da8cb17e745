#include "traces/import/generation.h"

#include "traces/engine_counts.h"

bool generation_read_usage(Generation *generation, const json_t *usage, Error *err) {
    return field_int(usage, "prompt_tokens", 0, INT32_MAX, &generation->prompt_length, err) &&
           field_int(usage, "completion_tokens", 0, INT32_MAX, &generation->output_length, err);
}

void generation_free(Generation *generation) {
    int_list_free(&generation->prompt);
    int_list_free(&generation->output);
}

static bool complete_prompt(Import *import, const json_t *request, const Conversation *chat,
                            Generation *generation, Error *err) {
    Codec *codec = import->options->codec;
    IntList *ids = &generation->prompt;
    if (ids->count > 0) return true;
    bool ok = chat->count > 0 && !request_ids_key(request)
                  ? codec_chat_prompt(codec, chat, chat->count, ids, err)
                  : request_plain_prompt(codec, request, ids, err);
    if (!ok) return false;
    if (ids->count == 0) {
        return error_input(err, "a response without its prompt (ask the engine for token ids, give "
                                "the requests too, or use --lengths-only)");
    }
    int reported = generation->prompt_length;
    import->report->recounted += reported > 0 && (size_t)reported != ids->count;
    return true;
}

static bool complete_output(Import *import, Conversation *chat, Generation *generation,
                            Error *err) {
    Codec *codec = import->options->codec;
    IntList *ids = &generation->output;
    if (ids->count > 0) return true;
    if (!generation->message) {
        return json_string_length(generation->text) == 0 ||
               codec_text(codec, generation->text, false, ids, err);
    }
    Message *reply = conversation_add(chat, ROLE_ASSISTANT);
    if (!message_read(reply, generation->message, 0, err)) return false;
    return message_is_empty(reply) ||
           codec_chat_reply(codec, chat, chat->count - 1, generation->finished, ids, err);
}

static bool set_tokens(Import *import, const json_t *request, Generation *generation, Trace *trace,
                       Error *err) {
    Conversation chat = {0};
    bool has_text = generation->prompt.count == 0 || generation->output.count == 0;
    bool ok = (!has_text || conversation_read(&chat, request, err)) &&
              complete_prompt(import, request, &chat, generation, err) &&
              complete_output(import, &chat, generation, err);
    conversation_free(&chat);
    size_t prompt_length = generation->prompt.count;
    int_list_append(&generation->prompt, generation->output.items, generation->output.count);
    return ok && trace_set_tokens(trace, &generation->prompt, prompt_length, err);
}

bool import_generation(Import *import, const LoggedExchange *exchange, int part,
                       Generation *generation, Error *err) {
    Trace trace = trace_empty();
    bool counted = generation->prompt_length > 0 && generation->output_length > 0;
    bool ok =
        import->options->lengths_only && counted
            ? trace_set_lengths(&trace, generation->prompt_length, generation->output_length, err)
            : set_tokens(import, exchange->request, generation, &trace, err);
    ok = ok && engine_counts_read(&trace, generation->counted_in, err) &&
         (part || engine_counts_read(&trace, exchange->response, err)) &&
         import_trace(import, exchange, part, &trace, err);
    trace_free(&trace);
    return ok;
}
