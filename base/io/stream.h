// A text file as people save it, seen as UTF-8 with "\n" line ends and no byte order mark.
// It may be gzip, UTF-16 or UTF-32, and "-" is standard input. Memory use is constant.
#pragma once

#include "base/error.h"

#include <stdio.h>

typedef struct Decoder Decoder;

typedef struct {
    char *name;             // for messages
    const char *next, *end; // the decoded bytes that were not consumed yet
    size_t line;            // of `next`, from 1
    Error failure;          // why the input ended early, if its kind is not ERROR_NONE
    Decoder *decoder;
} Stream;

bool stream_open(Stream *stream, const char *path, Error *err);
void stream_close(Stream *stream); // safe on a zeroed stream
// Decodes more once all is consumed. False at the end of the input, and after a failure.
bool stream_refill(Stream *stream);

// The next byte, or EOF.
static inline int stream_peek(Stream *stream) {
    return stream->next < stream->end || stream_refill(stream) ? (unsigned char)*stream->next : EOF;
}

static inline int stream_take(Stream *stream) {
    int byte = stream_peek(stream);
    if (byte != EOF) stream->next++;
    if (byte == '\n') stream->line++;
    return byte;
}
