#include "base/record.h"

#include "base/text.h"

void record_init(Record *record) {
    *record = (Record){.identity = json_object(),
                       .settings = json_object(),
                       .provenance = json_object(),
                       .facts = json_object()};
}

void record_free(Record *record) {
    json_decref(record->identity);
    json_decref(record->settings);
    json_decref(record->provenance);
    json_decref(record->facts);
    for (size_t i = 0; i < record->table_count; i++) table_free(&record->tables[i]);
    *record = (Record){0};
}

Table *record_add_table(Record *record, const Schema *schema) {
    if (record->table_count == MAX_RECORD_TABLES) return NULL;
    Table *table = &record->tables[record->table_count++];
    table_init(table, schema);
    return table;
}

const Table *record_table(const Record *record, const char *name) {
    for (size_t i = 0; i < record->table_count; i++) {
        if (string_equals(record->tables[i].name, name)) return &record->tables[i];
    }
    return NULL;
}
