// Reads a CSV file as one JSON object of text cells per row. The delimiter is a comma, semicolon,
// tab or bar, and title rows may stand above the header.
#pragma once

#include "base/io/reader.h"

enum { MAX_TITLE_ROWS = 100, MAX_CSV_COLUMNS = 4096 };

typedef struct {
    json_t *header; // the columns' names
    char delimiter;
} Csv;

typedef bool RecordTest(const json_t *record);

// The header is the first line whose columns `is_wanted`. False, with `reader->failed` clear, where
// no line is one.
bool csv_find_header(Csv *csv, Reader *reader, RecordTest *is_wanted, Error *err);
// Like reader_json. It passes over empty rows and repeats of the header, and omits empty cells.
bool csv_row(const Csv *csv, Reader *reader, json_t **row, Error *err);
// A row that has every column.
json_t *csv_columns(const Csv *csv);
void csv_free(Csv *csv);
