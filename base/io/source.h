// A user's file of records, whether JSON, CSV or lines of text. Each record comes as JSON.
#pragma once

#include "base/io/csv.h"

typedef enum { SOURCE_JSON, SOURCE_CSV, SOURCE_TEXT } SourceKind;

typedef struct {
    Reader reader;
    SourceKind kind;
    Csv csv;
} Source;

// A file that does not start like JSON is CSV, with a header that `is_wanted`. If `text_allowed`,
// it is text instead unless named .csv or .tsv, and a .txt file is text however it starts.
bool source_open(Source *source, const char *path, RecordTest *is_wanted, bool text_allowed,
                 Error *err);
// Like reader_json. A line of text is a JSON string. An array of bare messages is one record.
bool source_next(Source *source, json_t **record, Error *err);
void source_close(Source *source); // safe on a zeroed source
