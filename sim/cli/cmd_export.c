#include "analysis/export/export.h"
#include "base/file.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static const Flag flags[] = {
    {.name = "output",
     .letter = 'o',
     .value = "DIR",
     .help = "by default, exports/<store's name>; - prints one table or timeline"},
    {.name = "table",
     .value = "NAME",
     .repeatable = true,
     .help = "only this table, such as rounds, steps or kernels"},
    {.name = "timeline", .help = "a Perfetto trace of each run, and only the tables named"},
    WHERE_FLAG,
    BUILD_FLAG,
};

// A table of all runs, or one run's timeline.
typedef struct {
    const char *table;
    const Exported *run;
} ExportItem;

typedef struct {
    ExportItem *items;
    size_t count, capacity;
} Items;

static void add_item(Items *list, ExportItem item) {
    list->items = grow(list->items, &list->capacity, list->count + 1, sizeof(ExportItem));
    list->items[list->count++] = item;
}

static bool refuse_table(const Export *export, const char *name, Error *err) {
    Text names = {0};
    const char *table;
    json_t *unused;
    json_object_foreach(export->columns, table, unused)
        text_printf(&names, "%s%s", names.length ? ", " : "", table);
    error_set(err, ERROR_INPUT, "--table: these runs have no table '%.80s', but have %s", name,
              text_string(&names));
    text_free(&names);
    return false;
}

static bool list_items(const Arguments *arguments, const Export *export, Items *list, Error *err) {
    Words tables = flag_words(arguments, "table");
    bool timelines = flag_given(arguments, "timeline");
    for (size_t i = 0; i < tables.count; i++) {
        if (!json_object_get(export->columns, tables.items[i]))
            return refuse_table(export, tables.items[i], err);
        add_item(list, (ExportItem){.table = tables.items[i]});
    }
    const char *table;
    json_t *unused;
    json_object_foreach(export->columns, table, unused) {
        if (!tables.count && !timelines) add_item(list, (ExportItem){.table = table});
    }
    size_t before = list->count;
    for (size_t i = 0; timelines && i < export->count; i++) {
        if (has_timeline(&export->items[i])) add_item(list, (ExportItem){.run = &export->items[i]});
    }
    return !timelines || list->count > before ||
           error_input(err, "--timeline: no run has timed steps; scans and bench runs have none");
}

static bool write_item(const Export *export, ExportItem item, FILE *file, Error *err) {
    return item.table ? export_table(export, item.table, file, err)
                      : export_timeline(export, item.run, file, err);
}

// The names come from the store, which may be a stranger's, so they must stay in the folder.
static char *item_path(ExportItem item, const char *folder) {
    char *name = item.table ? string_format("%s.csv", item.table)
                            : string_format("timeline-%s.json",
                                            json_text_or(item.run->run->identity, "id", ""));
    char *path = path_join(folder, path_name(name));
    free(name);
    return path;
}

static bool save_item(const Export *export, ExportItem item, const char *folder, Error *err) {
    char *path = item_path(item, folder), *temporary = file_temporary_path(path);
    FILE *file = fopen(temporary, "w");
    bool ok = !file || write_item(export, item, file, err), written = file && !ferror(file);
    if (file && fclose(file) != 0) written = false;
    ok = ok && (written || error_run(err, "cannot write %s: %s", path, strerror(errno))) &&
         file_publish(temporary, path, err);
    if (ok) {
        print_line("%s", path);
    } else {
        unlink(temporary);
    }
    free(temporary);
    free(path);
    return ok;
}

static bool write_items(const Arguments *arguments, const Export *export, const Items *list,
                        const char *folder, Error *err) {
    if (string_equals(folder, "-")) {
        if (list->count == 1) return write_item(export, list->items[0], stdout, err);
        return error_input(err,
                           "-o - prints one thing, not %zu: give one --table, or one run and "
                           "--timeline",
                           list->count);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < list->count; i++) {
        char *path = item_path(list->items[i], folder);
        ok = check_replaceable(arguments, path, list->items[i].table ? TABLE_START : "{", err);
        free(path);
    }
    ok = ok && folder_create(folder, err);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = save_item(export, list->items[i], folder, err);
    return ok;
}

// A run that is named may be of any build.
static bool load(const Arguments *arguments, Results *results, Error *err) {
    if (arguments->operands.count == 1) return load_operands(arguments, results, err);
    if (flag_given(arguments, "where") || flag_given(arguments, "build"))
        return error_input(err, "give a run's id, or --where and --build, not both");
    Words store = {arguments->operands.items, 1};
    return load_stores(store, (BuildChoice){.all_builds = true}, results, err);
}

static Status export_runs(const Arguments *arguments, Error *err) {
    const char *id = arguments->operands.count > 1 ? arguments->operands.items[1] : NULL;
    char *folder = flag_output_folder(arguments, "exports");
    Results results = {0};
    Export export = {0};
    Items list = {0};
    bool ok = load(arguments, &results, err) &&
              export_open(&export, arguments->operands.items[0], &results, id, err) &&
              list_items(arguments, &export, &list, err) &&
              write_items(arguments, &export, &list, folder, err);
    if (ok) print_warnings(&results);
    free(list.items);
    export_close(&export);
    results_free(&results);
    free(folder);
    return status_of(ok, err);
}

const Command export_command = {
    .name = "export",
    .summary = "write rounds, steps and kernels as CSV, or a Perfetto timeline",
    .operands = "STORE [RUN]",
    .min_operands = 1,
    .max_operands = 2,
    WITH_FLAGS(flags),
    .details = "Each table becomes one CSV over all runs, with the settings that tell them apart.\n"
               "RUN is a run's id, or its start. Open a timeline at ui.perfetto.dev.\n",
    .run = export_runs};
