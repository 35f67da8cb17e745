// An importer is one small file and one row of the table in import.c.
#pragma once

#include "base/io/source.h"
#include "base/io/writer.h"
#include "traces/format.h"
#include "traces/import/import.h"
#include "traces/import/spool.h"
#include "traces/request.h"

typedef struct {
    size_t file, line;
    size_t number; // among all records; the id of one that has none
} Place;

typedef struct {
    struct OpenStream *items;
    size_t count, capacity, sweep_at;
    json_t *indices; // of those that are open, by id, in the order of `items`
} Streams;

typedef struct {
    const ImportOptions *options;
    ImportReport *report;
    Place place;        // of the record in hand
    char csv_delimiter; // of its file; 0 for JSON
    bool ambiguous;     // the latest error must stop the import, not skip a record
    bool stopped;       // likewise, and it has its place
    size_t unreadable;  // lines so far

    Writer writer;
    Text line;
    IdFilter ids;
    Spool arrivals; // lengths that wait for the earliest timestamp to be known
    int64_t earliest_ns;
    Streams streams;
    Spool requests, results; // halves that wait to be joined
    json_t *request_offsets; // by key; -1 - offset once joined
} Import;

// In most files one record is all three.
typedef struct {
    const json_t *record; // names the trace
    const json_t *request, *response;
} LoggedExchange;

typedef struct {
    const char *name, *summary;
    RecordTest *recognises;
    bool is_response; // of an engine, so it may come in chunks
    bool reads_cells; // as a CSV file has them
    // False skips the record, with the error as the reason.
    bool (*convert)(Import *import, const LoggedExchange *exchange, Error *err);
    // For a result that join_add_result kept. The request is NULL where none has its key.
    bool (*convert_joined)(Import *import, const LoggedExchange *exchange, Error *err);
} Importer;

extern const Importer trace_importer, question_importer, answer_importer, batch_request_importer,
    batch_result_importer, exchange_importer, openai_importer, responses_api_importer,
    vllm_importer, sglang_importer, azure_importer, burstgpt_importer, bailian_importer,
    mooncake_importer, completion_importer, chat_importer;

const char *import_file_name(const Import *import); // of the record in hand

// Names the trace after the exchange, adds its sampling settings, and writes it. `part` counts the
// traces of one record from 1, and is 0 where it has only one.
bool import_trace(Import *import, const LoggedExchange *exchange, int part, Trace *trace,
                  Error *err);
bool import_write(Import *import, Trace *trace, Error *err); // one that is named already
// A trace for each reply in the conversation.
bool import_conversation(Import *import, const LoggedExchange *exchange,
                         const Conversation *conversation, Error *err);

// Counts the record in hand as skipped for the reason in `err`. False where that is no reason to
// go on; the error then has its place.
bool import_skip(Import *import, Error *err);

// Requests and results are joined by the member `key` once all files were read.
bool join_add_request(Import *import, const json_t *record, const char *key, Error *err);
bool join_add_result(Import *import, const Importer *importer, const json_t *record,
                     const char *key, Error *err);
bool join_finish(Import *import, Error *err);
bool arrivals_finish(Import *import, Error *err);

// Converts a whole response at once, and a streamed one when its chunks are joined.
bool import_maybe_streamed(Import *import, const Importer *importer, const LoggedExchange *exchange,
                           Error *err);
bool streams_finish(Import *import, Error *err);
void streams_free(Streams *streams);
