#include "analysis/export/export.h"

#include "analysis/compare/pairing.h"

// What a result's repeats share, for the caller to free.
static char *result_name(const Run *run) {
    char *point = run_point_name(run);
    char *name = string_format("%s %s", point, json_text_or(run->identity, "build", ""));
    free(point);
    return name;
}

static json_t *index_results(const Results *results) {
    json_t *indices = json_object();
    for (size_t i = 0; i < results->count; i++) {
        char *name = result_name(&results->items[i].run);
        json_put_int(indices, name, (int64_t)i);
        free(name);
    }
    return indices;
}

static bool list_columns(const Run *run, json_t *tables, Error *err) {
    Record record;
    bool ok = run_read(run, &record, err);
    for (const Table *table = record.tables; ok && table < record.tables + record.table_count;
         table++) {
        if (table->rows == 0) continue;
        if (!json_object_get(tables, table->name))
            json_object_set_new(tables, table->name, json_object());
        for (size_t i = 0; i < table->column_count; i++)
            json_put_bool(json_object_get(tables, table->name), table->columns[i].name, true);
    }
    record_free(&record);
    return ok;
}

bool export_open(Export *export, const char *store, const Results *results, const char *id,
                 Error *err) {
    *export = (Export){.fields = varying_fields(results), .columns = json_object()};
    if (!store_list(store, &export->stored, err)) return false;
    export->items = NEW(Exported, export->stored.count);
    json_t *indices = index_results(results);
    for (size_t i = 0; i < export->stored.count; i++) {
        const Run *run = &export->stored.items[i];
        if (id && !string_starts_with(json_text_or(run->identity, "id", ""), id)) continue;
        char *name = result_name(run);
        int64_t match = json_int_or(indices, name, -1);
        if (match >= 0) export->items[export->count++] = (Exported){run, &results->items[match]};
        free(name);
    }
    json_decref(indices);
    if (id && export->count != 1) {
        return error_input(err,
                           "%s: %zu runs have an id that starts with '%.80s'; 'specsim report "
                           "--json' gives the ids",
                           store, export->count, id);
    }
    for (size_t i = 0; i < export->count; i++) {
        if (!list_columns(export->items[i].run, export->columns, err)) return false;
    }
    return true;
}

void export_close(Export *export) {
    run_list_free(&export->stored);
    free(export->items);
    json_decref(export->fields);
    json_decref(export->columns);
    *export = (Export){0};
}
