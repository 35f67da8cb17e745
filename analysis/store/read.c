// Finding and listing the runs of a store.
#include "analysis/store/run_file.h"

#include "base/file.h"

#include <string.h>

bool store_find(const char *folder, const char *id, Run *run, Error *err) {
    *run = (Run){0};
    char *path = run_file_path(folder, id);
    hid_t file;
    bool ok = store_file_open_checked(path, &file, err) == FILE_WHOLE &&
              run_read_header(file, path, "/", run, err);
    hdf5_close(file);
    free(path);
    return ok;
}

bool store_has(const char *folder, const char *id) {
    Run run;
    Error unused;
    bool found = store_find(folder, id, &run, &unused);
    run_free(&run);
    return found;
}

static bool check_format(const char *path, Error *err) {
    hid_t file;
    Error cause;
    FileState state = store_file_open(path, &file, &cause);
    hdf5_close(file);
    if (state == FILE_TOO_NEW) *err = cause;
    return state != FILE_TOO_NEW;
}

bool store_check_format(const char *folder, Error *err) {
    Error no_runs;
    json_t *paths = run_file_paths(folder, &no_runs);
    char *merged = path_join(folder, MERGED_FILE);
    bool ok = check_format(merged, err);
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        ok = check_format(json_string_value(json_array_get(paths, i)), err);
    }
    free(merged);
    json_decref(paths);
    return ok;
}

static void note_damage(RunList *runs, const Error *damage) {
    if (!runs->damaged) runs->damaged = json_array();
    json_array_append_new(runs->damaged, json_string_nocheck(damage->message));
}

static void add_run(hid_t file, const char *path, const char *group, RunList *runs) {
    Run run;
    Error damage;
    if (!run_read_header(file, path, group, &run, &damage)) {
        note_damage(runs, &damage);
        return;
    }
    runs->items = grow(runs->items, &runs->capacity, runs->count + 1, sizeof(Run));
    runs->items[runs->count++] = run;
}

static bool list_folder(const char *folder, RunList *runs, Error *err) {
    json_t *paths = run_file_paths(folder, err);
    bool ok = paths != NULL;
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        hid_t file;
        FileState state = store_file_open_checked(path, &file, err);
        if (state == FILE_WHOLE) add_run(file, path, "/", runs);
        if (state == FILE_DAMAGED) note_damage(runs, err);
        ok = state != FILE_TOO_NEW;
        hdf5_close(file);
    }
    json_decref(paths);
    return ok;
}

static bool list_file(const char *path, RunList *runs, Error *err) {
    hid_t file;
    if (store_file_open_checked(path, &file, err) != FILE_WHOLE) return false;
    json_t *ids = hdf5_member_names(file, MERGED_GROUP);
    if (!ids) add_run(file, path, "/", runs);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        char *group = path_join("/" MERGED_GROUP, json_string_value(json_array_get(ids, i)));
        add_run(file, path, group, runs);
        free(group);
    }
    json_decref(ids);
    hdf5_close(file);
    return true;
}

static int by_age(const void *first, const void *second) {
    const Run *a = first, *b = second;
    double difference = json_real_or(a->identity, "stored_unix_s", 0) -
                        json_real_or(b->identity, "stored_unix_s", 0);
    if (difference != 0) return difference < 0 ? -1 : 1;
    return strcmp(json_text_or(a->identity, "id", ""), json_text_or(b->identity, "id", ""));
}

bool store_list(const char *store, RunList *runs, Error *err) {
    char *folder = path_join(store, RUNS_FOLDER), *merged = path_join(store, MERGED_FILE);
    size_t first = runs->count;
    bool ok;
    if (folder_exists(folder)) {
        ok = list_folder(store, runs, err);
    } else if (file_exists(store) || file_exists(merged)) {
        ok = list_file(file_exists(store) ? store : merged, runs, err);
    } else if (folder_exists(store)) {
        ok = error_input(err, "%s: not a store: it has neither " RUNS_FOLDER "/ nor " MERGED_FILE,
                         store);
    } else {
        ok = error_input(err, "%s: no such store", store);
    }
    if (runs->count > first) qsort(runs->items + first, runs->count - first, sizeof(Run), by_age);
    free(merged);
    free(folder);
    return ok;
}

void run_list_free(RunList *runs) {
    for (size_t i = 0; i < runs->count; i++) run_free(&runs->items[i]);
    free(runs->items);
    json_decref(runs->damaged);
    *runs = (RunList){0};
}
