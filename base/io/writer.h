// Writes a file piece by piece. It appears whole on writer_finish, or not at all.
// "-" is standard output, and a name that ends with .gz is compressed.
#pragma once

#include "base/error.h"

typedef struct {
    char *path;
    char *temporary; // NULL for a pipe or a device, which is written in place
    bool nameless;   // until it is finished
    int descriptor;  // which keeps a nameless file alive
    struct gzFile_s *file;
} Writer;

bool writer_is_in_place(const char *path);
bool writer_open(Writer *writer, const char *path, Error *err);
bool writer_add(Writer *writer, const char *bytes, size_t length, Error *err);
bool writer_finish(Writer *writer, Error *err);
void writer_close(Writer *writer); // discards an unfinished file; safe on a zeroed writer
