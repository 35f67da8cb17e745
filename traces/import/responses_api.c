// OpenAI's Responses API. It has token ids only under vLLM's enable_response_messages.
#include "traces/import/generation.h"

static bool recognises(const json_t *record) {
    return string_equals(json_text_or(record, "object", ""), "response") &&
           json_is_array(field(record, "output"));
}

static bool read_ids(const json_t *messages, IntList *ids, Error *err) {
    return json_array_size(messages) != 1 ||
           field_ints(json_array_get(messages, 0), "tokens", ids, err);
}

// The items of the output, as the message of a chat completion.
static json_t *message_of(const json_t *items) {
    json_t *message = json_pack("{s[]s[]}", "content", "tool_calls");
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i), *parts = field(item, "content");
        const char *type = json_text_or(item, "type", "");
        if (string_equals(type, "reasoning")) {
            json_object_set(message, "reasoning", field(json_array_get(parts, 0), "text"));
        } else if (string_equals(type, "function_call")) {
            json_array_append(field(message, "tool_calls"), item);
        } else {
            json_array_extend(field(message, "content"), parts);
        }
    }
    return message;
}

static json_t *chat_request_of(const LoggedExchange *exchange) {
    json_t *input = field(exchange->request, "input");
    json_t *request = exchange->request ? json_copy((json_t *)exchange->request) : json_object();
    json_object_del(request, "prompt"); // here the name of a stored template
    if (!input) return request;
    json_object_set(request, "system", field(request, "instructions"));
    json_object_set_new(request, "messages",
                        json_is_string(input)
                            ? json_pack("[{sssO}]", "role", "user", "content", input)
                            : json_incref(input));
    return request;
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    const json_t *response = exchange->response, *usage = field(response, "usage");
    json_t *request = chat_request_of(exchange), *message = message_of(field(response, "output"));
    LoggedExchange as_chat = {.record = exchange->record, .request = request, .response = response};
    Generation generation = {
        .message = message,
        .finished = string_equals(json_text_or(response, "status", "completed"), "completed")};
    bool ok = field_int(usage, "input_tokens", 0, INT32_MAX, &generation.prompt_length, err) &&
              field_int(usage, "output_tokens", 0, INT32_MAX, &generation.output_length, err) &&
              read_ids(field(response, "input_messages"), &generation.prompt, err) &&
              read_ids(field(response, "output_messages"), &generation.output, err);
    bool has_prompt = generation.prompt.count > 0 || import->options->lengths_only ||
                      (field(request, "messages") && !field(request, "previous_response_id"));
    ok =
        ok &&
        (has_prompt ||
         error_input(
             err, "the Responses API gives no prompt and no token ids (log each request with "
                  "its response, ask vLLM for enable_response_messages, or use --lengths-only)")) &&
        import_generation(import, &as_chat, 0, &generation, err);
    generation_free(&generation);
    json_decref(message);
    json_decref(request);
    return ok;
}

const Importer responses_api_importer = {.name = "responses-api",
                                         .summary = "OpenAI's Responses API: output and usage",
                                         .recognises = recognises,
                                         .is_response = true,
                                         .convert = convert};
