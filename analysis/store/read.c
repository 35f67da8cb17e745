// Finding and listing the runs of a store.
#include "analysis/store/run_file.h"

#include "base/file.h"

#include <string.h>

static const char *id_of(const Run *run) {
    return json_text_or(run->identity, "id", "");
}

static bool refuse_impostor(const char *place, const Run *run, Error *err) {
    return error_input(err, "%s: damaged: it holds run %.40s, not the run of its name", place,
                       id_of(run));
}

bool store_find(const char *folder, const char *id, Run *run, Error *err) {
    *run = (Run){0};
    char *path = run_file_path(folder, id);
    hid_t file;
    bool ok = store_file_open_checked(path, &file, err) == FILE_WHOLE &&
              run_read_header(file, path, "/", run, err) &&
              (string_equals(id_of(run), id) || refuse_impostor(path, run, err));
    if (!ok) run_free(run);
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

static void add_note(json_t **notes, const Error *note) {
    if (!*notes) *notes = json_array();
    json_array_append_new(*notes, json_string_nocheck(note->message));
}

static void add_run(hid_t file, const char *path, const char *group, RunList *runs) {
    Run run;
    Error damage;
    if (!run_read_header(file, path, group, &run, &damage)) {
        add_note(&runs->damaged, &damage);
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
        if (state == FILE_DAMAGED) add_note(&runs->damaged, err);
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

static bool is_in_merge(const Run *run) {
    return !string_equals(run->group, "/");
}

// Its file's or its group's.
static char *stored_name(const Run *run) {
    if (is_in_merge(run)) return string_copy(path_name(run->group));
    const char *name = path_name(run->file);
    return string_format("%.*s", (int)(strlen(name) - strlen(".h5")), name);
}

static bool has_own_name(const Run *run) {
    char *name = stored_name(run);
    bool same = string_equals(name, id_of(run));
    free(name);
    return same;
}

// Says what is wrong with a run that lies under another name, and whether it is to be kept.
static bool admit_misnamed(const Run *run, json_t *ids, RunList *runs) {
    char *name = stored_name(run);
    char *place = string_format("%s%s", run->file, is_in_merge(run) ? run->group : "");
    bool is_new = !json_object_get(ids, id_of(run));
    Error note;
    if (strlen(name) == strlen(id_of(run)) && !name[strspn(name, "0123456789abcdef")]) {
        refuse_impostor(place, run, &note);
        add_note(&runs->damaged, &note);
    } else if (!is_new) {
        error_set(&note, ERROR_INPUT, "%s: a copy of run %.40s", place, id_of(run));
        add_note(&runs->copies, &note);
    }
    json_put_bool(ids, id_of(run), true);
    free(place);
    free(name);
    return is_new;
}

// A run goes by the id inside it, and counts once, or a copy would pass for a repeat.
static void drop_copies(RunList *runs, size_t first) {
    json_t *ids = json_object();
    size_t end = runs->count;
    for (size_t i = first; i < end; i++) {
        if (has_own_name(&runs->items[i])) json_put_bool(ids, id_of(&runs->items[i]), true);
    }
    runs->count = first;
    for (Run *run = runs->items + first; run < runs->items + end; run++) {
        if (has_own_name(run) || admit_misnamed(run, ids, runs)) {
            runs->items[runs->count++] = *run;
        } else {
            run_free(run);
        }
    }
    json_decref(ids);
}

static int by_age(const void *first, const void *second) {
    const Run *a = first, *b = second;
    double difference = json_real_or(a->identity, "stored_unix_s", 0) -
                        json_real_or(b->identity, "stored_unix_s", 0);
    if (difference != 0) return difference < 0 ? -1 : 1;
    return strcmp(id_of(a), id_of(b));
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
    if (runs->count > first && (folder_exists(folder) || is_in_merge(&runs->items[first])))
        drop_copies(runs, first);
    if (runs->count > first) qsort(runs->items + first, runs->count - first, sizeof(Run), by_age);
    free(merged);
    free(folder);
    return ok;
}

void run_list_free(RunList *runs) {
    for (size_t i = 0; i < runs->count; i++) run_free(&runs->items[i]);
    free(runs->items);
    json_decref(runs->damaged);
    json_decref(runs->copies);
    *runs = (RunList){0};
}
