#include "traces/import/importer.h"

// The first that recognises a record takes it.
static const Importer *const importers[] = {
    &trace_importer,        &question_importer, &answer_importer,     &batch_request_importer,
    &batch_result_importer, &exchange_importer, &openai_importer,     &responses_api_importer,
    &vllm_importer,         &sglang_importer,   &completion_importer, &chat_importer,
    &azure_importer,        &burstgpt_importer, &bailian_importer,    &mooncake_importer,
};

const Importer *importer_for(const json_t *record) {
    for (size_t i = 0; i < COUNT_OF(importers); i++) {
        if (importers[i]->recognises(record)) return importers[i];
    }
    return NULL;
}

void import_list_formats(Text *out) {
    for (size_t i = 0; i < COUNT_OF(importers); i++) {
        text_printf(out, "  %-15s %s\n", importers[i]->name, importers[i]->summary);
    }
}

bool import_response(Import *import, const LoggedExchange *exchange, Error *err) {
    for (size_t i = 0; i < COUNT_OF(importers); i++) {
        if (!importers[i]->is_response || !importers[i]->recognises(exchange->response)) continue;
        return import_maybe_streamed(import, importers[i], exchange, err);
    }
    return error_input(err, FIELD_AMONG(exchange->response, "error", "message")
                                ? "the request failed"
                                : "the response is not a completion");
}
