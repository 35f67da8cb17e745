// Completions and chat completions in OpenAI's shape, with what vLLM and SGLang add to them.
#include "traces/import/generation.h"

#include <string.h>

static bool recognises(const json_t *record) {
    return json_is_array(field(record, "choices"));
}

// With return_tokens_as_token_ids, vLLM spells the tokens of logprobs as "token_id:123".
static void read_spelt_ids(const json_t *logprobs, IntList *ids) {
    static const char prefix[] = "token_id:";
    const json_t *tokens = FIRST_FIELD(logprobs, "content", "tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const json_t *entry = json_array_get(tokens, i);
        const char *token = json_text_or(entry, "token", json_string_value(entry));
        bool spelt = token && string_starts_with(token, prefix);
        long long id = spelt ? strtoll(token + strlen(prefix), NULL, 10) : -1;
        if (id < 0 || id > INT32_MAX) {
            ids->count = 0;
            return;
        }
        int_list_add(ids, (int32_t)id);
    }
}

static bool read_ids(const json_t *response, const json_t *choice, Generation *generation,
                     Error *err) {
    const json_t *owner = field(choice, "prompt_token_ids") ? choice : response;
    const char *output = FIELD_AMONG(choice, "token_ids", "response_token_ids");
    if (!output) read_spelt_ids(field(choice, "logprobs"), &generation->output);
    return field_ints(owner, "prompt_token_ids", &generation->prompt, err) &&
           field_ints(choice, output, &generation->output, err) &&
           generation_read_meta_info(generation, field(choice, "meta_info"), err);
}

// The response's counts describe a choice only if it is the only one.
static bool read_counts(const json_t *response, Generation *generation, Error *err) {
    const json_t *speculation = field(field(response, "metrics"), "speculative_decoding");
    return generation_read_usage(generation, field(response, "usage"), err) &&
           field_ints(speculation, "per_step_accepted", &generation->rounds, err);
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    const json_t *choices = field(exchange->response, "choices");
    size_t count = json_array_size(choices);
    if (count == 0) return error_input(err, "the response has no choices");
    if (json_is_true(field(exchange->request, "echo"))) {
        return error_input(err, "the output repeats the prompt (echo)");
    }
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        const json_t *choice = json_array_get(choices, i);
        if (field(choice, "delta")) return error_input(err, "a chunk of a streamed response");
        const char *reason = json_text_or(choice, "finish_reason", "stop");
        Generation generation = {.text = field(choice, "text"),
                                 .message = field(choice, "message"),
                                 .finished = !string_equals(reason, "length") &&
                                             !string_equals(reason, "abort")};
        ok = (count > 1 || read_counts(exchange->response, &generation, err)) &&
             read_ids(exchange->response, choice, &generation, err) &&
             import_generation(import, exchange, count > 1 ? (int)i + 1 : 0, &generation, err);
        generation_free(&generation);
    }
    return ok;
}

const Importer openai_importer = {.name = "response",
                                  .summary =
                                      "a completion or chat completion from vLLM, SGLang or OpenAI",
                                  .recognises = recognises,
                                  .convert = convert};
