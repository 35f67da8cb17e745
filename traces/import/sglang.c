// What SGLang's /generate and Engine.generate return.
#include "traces/import/generation.h"

#include <string.h>

static bool recognises(const json_t *record) {
    return field(record, "output_ids") || (field(record, "meta_info") && !record_messages(record));
}

// Entries are [logprob, id, text]. They serve only if they cover all `expected` tokens.
static void read_logprob_ids(const json_t *entries, int expected, IntList *ids) {
    size_t count = json_array_size(entries);
    if (ids->count > 0 || (expected > 0 && count != (size_t)expected)) return;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_array_get(json_array_get(entries, i), 1);
        json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;
        if (value < 0 || value > INT32_MAX) break;
        int_list_add(ids, (int32_t)value);
    }
    if (ids->count < count) ids->count = 0;
}

bool generation_read_meta_info(Generation *generation, const json_t *meta_info, Error *err) {
    if (!generation_read_usage(generation, meta_info, err)) return false;
    read_logprob_ids(field(meta_info, "input_token_logprobs"), generation->prompt_length,
                     &generation->prompt);
    read_logprob_ids(field(meta_info, "output_token_logprobs"), generation->output_length,
                     &generation->output);
    return true;
}

// Some releases put the prompt's last few tokens before output_ids.
static void drop_prompt_tail(Generation *generation) {
    IntList *output = &generation->output;
    size_t length = generation->output_length;
    if (length == 0 || output->count <= length) return;
    memmove(output->items, output->items + output->count - length, length * sizeof(int32_t));
    output->count = length;
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    const json_t *response = exchange->response;
    // A request to /generate calls its prompt "text", as the response calls its output.
    json_t *request = exchange->request ? json_copy((json_t *)exchange->request) : json_object();
    if (exchange->request != response && json_is_string(field(request, "text"))) {
        json_object_set(request, "prompt", field(request, "text"));
    }
    LoggedExchange renamed = {.record = exchange->record, .request = request, .response = response};
    Generation generation = {.text = field(response, "text")};
    bool ok = field_ints(response, request_ids_key(response), &generation.prompt, err) &&
              field_ints(response, "output_ids", &generation.output, err) &&
              generation_read_meta_info(&generation, field(response, "meta_info"), err);
    drop_prompt_tail(&generation);
    ok = ok && import_generation(import, &renamed, 0, &generation, err);
    generation_free(&generation);
    json_decref(request);
    return ok;
}

const Importer sglang_importer = {.name = "sglang",
                                  .summary = "SGLang's /generate: output_ids and meta_info",
                                  .recognises = recognises,
                                  .is_response = true,
                                  .convert = convert};
