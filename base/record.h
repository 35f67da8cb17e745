// One run as the store keeps it: groups of named attributes, and tables. See docs/store.md.
#pragma once

#include "base/json.h"
#include "base/table.h"

enum { MAX_RECORD_TABLES = 16 };

// Each group is a flat JSON object of numbers and text.
typedef struct {
    json_t *identity;   // id, pairing key, kind, build, ini text
    json_t *settings;   // every setting's resolved value
    json_t *provenance; // commit, compiler, GPU, libraries, hashes
    json_t *facts;      // what the engine found out: cache size, the card's bandwidth
    Table tables[MAX_RECORD_TABLES];
    size_t table_count;
} Record;

void record_init(Record *record);
void record_free(Record *record); // safe on a zeroed record
// An empty table for the caller to fill, or NULL when the record has MAX_RECORD_TABLES already.
Table *record_add_table(Record *record, const Schema *schema);
const Table *record_table(const Record *record, const char *name); // NULL where there is none
