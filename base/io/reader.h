// Reads a file one record at a time, as lines or as JSON, in memory that follows the largest
// record. See stream.h for the encodings.
//
//     while (reader_json(&reader, &record, err)) { ...; json_decref(record); }
//     ok = !reader.failed;
#pragma once

#include "base/io/stream.h"
#include "base/json.h"
#include "base/text.h"

enum { MAX_RECORD_BYTES = 64 << 20, MAX_JSON_DEPTH = 128, MAX_JSON_VALUES = 5000000 };

typedef struct {
    Stream stream;
    Text text;      // of the latest record
    size_t line;    // on which that record starts
    bool failed;    // the latest call returned false for an error, not for the end of the file
    bool can_go_on; // that error spoils one record only
    bool in_array;  // more elements of a top-level array follow
} Reader;

bool reader_open(Reader *reader, const char *path, Error *err);
void reader_close(Reader *reader); // safe on a zeroed reader

// Passes over white space and returns the next byte, or EOF.
int reader_skip_space(Reader *reader);
// Puts the next line, blank or not, in `text` without its line end.
bool reader_line(Reader *reader, Error *err);
// The same, where bytes that are not text are an error.
bool reader_text_line(Reader *reader, Error *err);
// The next value of JSON Lines, of indented values one after another, of a top-level array, or of
// server-sent events. NaN and Infinity, as Python writes them, read as null. Errors name the file
// and line.
bool reader_json(Reader *reader, json_t **record, Error *err);

// Puts the file and line of the latest record before the message. False, like error_prefix.
#define reader_blame(reader, err) error_prefix(err, "%s:%zu", (reader)->stream.name, (reader)->line)
