// Turns the files that people have into a trace file. See docs/traces.md for the formats.
#pragma once

#include "traces/codec.h"

enum { MAX_SKIP_REASONS = 20 };

typedef struct {
    const char *const *paths;
    size_t path_count;
    const char *output;
    Codec *codec;
    const char *category;   // for records that name none; may be NULL
    const json_t *sampling; // temperature, top_p and top_k for records that give none; may be NULL
    bool lengths_only;      // keep no tokens
    bool strict;            // a record that would be skipped is an error
    double time_unit_ns;    // of timestamps that are numbers; 0 for the format's
    int hash_block_size;    // 0 for the format's
} ImportOptions;

typedef struct {
    char *kind;   // the reason without its particulars
    char *reason; // of the first such record
    char *place;  // its file and line
    size_t count;
} Skip;

typedef struct {
    size_t records, skipped, traces, lengths_only;
    size_t recounted;    // prompts whose length here is not the one that their engine reported
    size_t assumed_unit; // records whose fields do not prove their timestamps' unit
    size_t cut_streams;  // that gave a trace, but no finish_reason
    size_t odd_blocks;   // records whose hash_ids do not cover their prompt
    json_t *formats;     // records by the name of their format
    Skip skips[MAX_SKIP_REASONS];
    size_t skip_count;
} ImportReport;

// Fills the report either way. With no trace to write, it fails and writes nothing.
bool import_files(const ImportOptions *options, ImportReport *report, Error *err);
void import_report_free(ImportReport *report);
// One line for each format: its name and what it is.
void import_list_formats(Text *out);
