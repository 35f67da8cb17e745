// vLLM's RequestOutput, as LLM.generate returns it, saved as JSON.
#include "traces/import/generation.h"

static bool recognises(const json_t *record) {
    return json_is_object(json_array_get(field(record, "outputs"), 0)) ||
           (field(record, "prompt_token_ids") && field(record, "token_ids"));
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    const json_t *outputs = field(exchange->response, "outputs");
    size_t count = json_array_size(outputs); // none in a record that was flattened
    bool ok = true;
    for (size_t i = 0; ok && (i < count || i == 0); i++) {
        const json_t *output = count ? json_array_get(outputs, i) : exchange->response;
        Generation generation = {.text = field(output, "text"), .counted_in = output};
        ok = field_ints(exchange->response, "prompt_token_ids", &generation.prompt, err) &&
             field_ints(output, "token_ids", &generation.output, err) &&
             import_generation(import, exchange, count > 1 ? (int)i + 1 : 0, &generation, err);
        generation_free(&generation);
    }
    return ok;
}

const Importer vllm_importer = {.name = "vllm",
                                .summary = "vLLM's RequestOutput: prompt_token_ids and outputs",
                                .recognises = recognises,
                                .is_response = true,
                                .convert = convert};
