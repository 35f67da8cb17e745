// A prompt and the text that followed it.
#include "traces/import/generation.h"

static const json_t *completion_of(const json_t *record) {
    return FIRST_FIELD(record, "completion", "response", "output");
}

static bool recognises(const json_t *record) {
    return json_is_string(field(record, "prompt")) && json_is_string(completion_of(record)) &&
           !record_messages(record);
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    Generation generation = {.text = completion_of(exchange->record)};
    bool ok = import_generation(import, exchange, 0, &generation, err);
    generation_free(&generation);
    return ok;
}

const Importer completion_importer = {.name = "completion",
                                      .summary = "text: prompt, and completion, response or output",
                                      .recognises = recognises,
                                      .convert = convert};
