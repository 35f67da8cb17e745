// Traces pass through, so that files can be merged, given ids, or reduced to their lengths.
#include "traces/import/importer.h"

static bool recognises(const json_t *record) {
    return FIELD_AMONG(record, "output_token_ids", "lengths_only");
}

static bool convert(Import *import, const LoggedExchange *exchange, Error *err) {
    Trace trace;
    bool ok = trace_from_json(&trace, exchange->record, err) &&
              import_trace(import, exchange, 0, &trace, err);
    trace_free(&trace);
    return ok;
}

const Importer trace_importer = {.name = "trace",
                                 .summary = "prompt_token_ids and output_token_ids",
                                 .recognises = recognises,
                                 .convert = convert};
