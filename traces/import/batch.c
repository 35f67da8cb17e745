// Requests and their responses: OpenAI's batch files, and logs that keep both in one record.
#include "traces/import/importer.h"

// Batch files, and logs modelled on them, wrap each in a "body".
static const json_t *body_of(const json_t *message) {
    const json_t *body = field(message, "body");
    return json_is_object(body) ? body : message;
}

// Whichever engine wrote it.
static bool import_response(Import *import, const LoggedExchange *exchange, Error *err) {
    static const Importer *const engines[] = {&openai_importer, &responses_api_importer,
                                              &vllm_importer, &sglang_importer};
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        if (!engines[i]->recognises(exchange->response)) continue;
        return import_maybe_streamed(import, engines[i], exchange, err);
    }
    return error_input(err, FIELD_AMONG(exchange->response, "error", "message")
                                ? "the request failed"
                                : "the response is not a completion");
}

static bool convert_pair(Import *import, const json_t *record, const json_t *request, Error *err) {
    const json_t *response = field(record, "response");
    if (!response || field(record, "error") || json_int_or(response, "status_code", 200) != 200) {
        return error_input(err, "the request failed");
    }
    LoggedExchange exchange = {
        .record = record, .request = body_of(request), .response = body_of(response)};
    return import_response(import, &exchange, err);
}

static bool is_request(const json_t *record) {
    return field(record, "custom_id") && field(record, "body") && !field(record, "response");
}

static bool keep_request(Import *import, const LoggedExchange *exchange, Error *err) {
    return join_add_request(import, exchange->record, "custom_id", err);
}

static bool is_exchange(const json_t *record) {
    return json_is_object(field(record, "response"));
}

static bool is_result(const json_t *record) {
    return field(record, "custom_id") && (is_exchange(record) || field(record, "error")) &&
           !FIELD_AMONG(record, "request", "body");
}

static bool keep_result(Import *import, const LoggedExchange *exchange, Error *err) {
    return join_add_result(import, &batch_result_importer, exchange->record, "custom_id", err);
}

static bool convert_result(Import *import, const LoggedExchange *exchange, Error *err) {
    return convert_pair(import, exchange->record, exchange->request, err);
}

static bool convert_exchange(Import *import, const LoggedExchange *exchange, Error *err) {
    const json_t *request = field(exchange->record, "request");
    return convert_pair(import, exchange->record, request ? request : exchange->record, err);
}

const Importer batch_request_importer = {.name = "batch-request",
                                         .summary = "OpenAI batch input: custom_id and body",
                                         .recognises = is_request,
                                         .convert = keep_request};
const Importer batch_result_importer = {.name = "batch-result",
                                        .summary = "OpenAI batch output, joined by custom_id",
                                        .recognises = is_result,
                                        .convert = keep_result,
                                        .convert_joined = convert_result};
const Importer exchange_importer = {.name = "exchange",
                                    .summary = "a request and its response in one record",
                                    .recognises = is_exchange,
                                    .convert = convert_exchange};
