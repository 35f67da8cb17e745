// Completions and chat completions in OpenAI's shape, with what vLLM and SGLang add to them.
#include "traces/import/chunks.h"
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

// With `echo` they begin with the prompt, whose first token has no log-probability.
static bool split_echo(Generation *generation, const json_t *logprobs, Error *err) {
    IntList *ids = &generation->output;
    if (!ids->count || !json_is_null(json_array_get(field(logprobs, "token_logprobs"), 0)))
        return true;
    size_t prompt =
        generation->prompt.count ? generation->prompt.count : (size_t)generation->prompt_length;
    if (prompt == 0 || prompt > ids->count) {
        return error_input(err, "the output repeats a prompt of unknown length (echo)");
    }
    if (!generation->prompt.count) int_list_append(&generation->prompt, ids->items, prompt);
    ids->count -= prompt;
    memmove(ids->items, ids->items + prompt, ids->count * sizeof *ids->items);
    generation->text = NULL;
    return true;
}

static bool read_ids(const json_t *response, const json_t *choice, Generation *generation,
                     Error *err) {
    const json_t *owner = field(choice, "prompt_token_ids") ? choice : response;
    const char *output = FIELD_AMONG(choice, "token_ids", "response_token_ids");
    if (!output) read_spelt_ids(field(choice, "logprobs"), &generation->output);
    return field_ints(owner, "prompt_token_ids", &generation->prompt, err) &&
           field_ints(choice, output, &generation->output, err) &&
           (output || split_echo(generation, field(choice, "logprobs"), err)) &&
           generation_read_meta_info(generation, field(choice, "meta_info"), err);
}

bool generation_read_choice(Generation *generation, const json_t *response, size_t index,
                            Error *err) {
    const json_t *choices = field(response, "choices"), *choice = json_array_get(choices, index);
    const char *reason =
        json_text_or(choice, "finish_reason", is_chunk(response) ? "abort" : "stop");
    *generation = (Generation){.text = field(choice, "text"),
                               .message = field(choice, "message"),
                               .finished = !string_equals(reason, "length") &&
                                           !string_equals(reason, "abort"),
                               .counted_in = choice};
    if (field(choice, "delta")) return error_input(err, "a chunk of a stream, with no id");
    // The response's counts describe a choice only if it is the only one.
    return (json_array_size(choices) > 1 ||
            generation_read_usage(generation, field(response, "usage"), err)) &&
           read_ids(response, choice, generation, err);
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    size_t count = json_array_size(field(exchange->response, "choices"));
    bool ok = count > 0 || error_input(err, "the response has no choices");
    bool echo = json_is_true(field(exchange->request, "echo"));
    for (size_t i = 0; ok && i < count; i++) {
        Generation generation;
        ok = generation_read_choice(&generation, exchange->response, i, err) &&
             (!echo || generation.output.count > 0 ||
              error_input(err, "the output repeats the prompt (echo)")) &&
             import_generation(import, exchange, count > 1 ? (int)i + 1 : 0, &generation, err);
        generation_free(&generation);
    }
    return ok;
}

const Importer openai_importer = {.name = "response",
                                  .summary =
                                      "a completion or chat completion from vLLM, SGLang or OpenAI",
                                  .recognises = recognises,
                                  .is_response = true,
                                  .convert = convert};
