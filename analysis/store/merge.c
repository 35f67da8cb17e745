// results.h5: a copy of every whole run, replaced in one step.
#include "analysis/store/run_file.h"

#include "analysis/store/seal.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// Changes whenever a run's file comes, goes or is replaced.
static Digest listing_digest(const json_t *paths) {
    Hasher *hasher = hasher_new();
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        struct stat status = {0};
        stat(path, &status);
        hasher_add_string(hasher, path_name(path));
        hasher_add(hasher, &status.st_size, sizeof status.st_size);
        hasher_add(hasher, &status.st_mtim, sizeof status.st_mtim);
    }
    return hasher_finish(hasher);
}

static bool merge_is_current(const char *merged, Digest listing) {
    hid_t file = hdf5_open(merged);
    char *stored = hdf5_read_text(file, "merged_from");
    bool current = string_equals(stored, listing.hex);
    free(stored);
    hdf5_close(file);
    return current && seal_is_intact(merged);
}

// A damaged run is left out: listing the store names it.
static bool copy_run(const char *path, hid_t runs) {
    hid_t file;
    Error damage;
    if (store_file_open_checked(path, &file, &damage) != FILE_WHOLE) return true;
    char *id = string_copy(path_name(path));
    id[strlen(id) - strlen(".h5")] = '\0';
    bool ok = H5Ocopy(file, "/", runs, id, H5P_DEFAULT, H5P_DEFAULT) >= 0;
    free(id);
    return ok && hdf5_close(file);
}

// Leaves things open on failure, so only a process that is about to end may call it.
static bool fill_merge(const char *path, const json_t *paths, Digest listing) {
    hid_t file = hdf5_create(path, SEAL_BYTES), runs = hdf5_create_group(file, MERGED_GROUP);
    bool ok = runs >= 0 && write_format_version(file) &&
              hdf5_write_text(file, "merged_from", listing.hex);
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        ok = copy_run(json_string_value(json_array_get(paths, i)), runs);
    }
    return ok && hdf5_close(runs) && hdf5_close(file) && seal_write(path);
}

static void fail_quietly(int signal_number) {
    (void)signal_number;
    _exit(EXIT_FAILURE);
}

// HDF5 can crash when a write fails, as on a full disk, so a child process does the writing.
static bool fill_merge_apart(const char *path, const json_t *paths, Digest listing) {
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGSEGV, fail_quietly);
        signal(SIGABRT, fail_quietly);
        _exit(fill_merge(path, paths, listing) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status == 0;
}

// Whatever stopped the child from writing will most likely stop this too, and say why.
static const char *why_unwritable(const char *path) {
    enum { PROBE_BYTES = 1 << 20 };
    FILE *file = fopen(path, "abe");
    if (!file) return strerror(errno);
    char *zeros = allocate(PROBE_BYTES, 1);
    int failure = fwrite(zeros, 1, PROBE_BYTES, file) == PROBE_BYTES ? 0 : errno;
    if (fclose(file) != 0) failure = errno;
    free(zeros);
    return failure ? strerror(failure) : "the merge was cut short";
}

static bool write_merge(const char *merged, const json_t *paths, Digest listing, Error *err) {
    char *temporary = file_temporary_path(merged);
    bool ok = fill_merge_apart(temporary, paths, listing);
    if (!ok) {
        error_set(err, ERROR_RUN, "cannot write %s: %s; the runs in " RUNS_FOLDER "/ are unharmed",
                  merged, why_unwritable(temporary));
        unlink(temporary);
    }
    ok = ok && file_publish(temporary, merged, err);
    free(temporary);
    return ok;
}

// Where the file system has no locks, merges may overlap. Each is still whole, and the next one
// catches up.
static int take_merge_lock(const char *folder) {
    char *path = path_join(folder, ".lock");
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    free(path);
    while (lock >= 0 && flock(lock, LOCK_EX) != 0 && errno == EINTR) continue;
    return lock;
}

// Keeps the file under a name that no other has.
static bool set_aside(const char *merged, const char *reason, Text *warning, Error *err) {
    char *path = NULL;
    for (int i = 1; !path || file_exists(path); i++) {
        free(path);
        path = string_format("%.*s-before-%d.h5", (int)(strlen(merged) - strlen(".h5")), merged, i);
    }
    bool ok = rename(merged, path) == 0 ||
              error_run(err, "cannot rename %s: %s", merged, strerror(errno));
    if (ok)
        text_printf(warning, "warning: %s %s, so it is kept as %s\n", merged, reason,
                    path_name(path));
    free(path);
    return ok;
}

static size_t count_lost(const char *folder, const RunList *held, const json_t *coming) {
    RunList stored = {0};
    store_list(folder, &stored, &(Error){0});
    json_t *ids = json_copy((json_t *)coming);
    for (size_t i = 0; i < stored.count; i++)
        json_put_bool(ids, json_text_or(stored.items[i].identity, "id", ""), true);
    size_t lost = 0;
    for (size_t i = 0; i < held->count; i++)
        lost += !json_object_get(ids, json_text_or(held->items[i].identity, "id", ""));
    json_decref(ids);
    run_list_free(&stored);
    return lost;
}

// Deleting a run's file drops the run, so a merge that has lost only some is the store's own.
static bool protect(const char *folder, const char *merged, const json_t *coming, Text *warning,
                    Error *err) {
    RunList held = {0};
    bool readable = store_list(merged, &held, &(Error){0});
    size_t count = held.count, lost = count_lost(folder, &held, coming);
    run_list_free(&held);
    if (!readable && seal_is_present(merged))
        return set_aside(merged, "is damaged or was edited", warning, err);
    if (!readable)
        return error_input(err, "%s was not written by specsim; move it, or choose another output",
                           merged);
    if (lost == 0) return true;
    if (lost < count)
        return set_aside(merged, "holds runs that " RUNS_FOLDER "/ no longer has", warning, err);
    return error_input(err,
                       "none of the runs of %s is in " RUNS_FOLDER
                       "/, so a new merge would lose them; move it, or choose another output",
                       merged);
}

bool store_protect_merge(const char *folder, const json_t *coming, Text *warning, Error *err) {
    json_t *paths = run_file_paths(folder, &(Error){0});
    if (!paths) return true; // store_create judges a folder with no runs/
    char *merged = path_join(folder, MERGED_FILE);
    int lock = take_merge_lock(folder);
    bool ok = !file_exists(merged) || merge_is_current(merged, listing_digest(paths)) ||
              (store_check_format(folder, err) && protect(folder, merged, coming, warning, err));
    if (lock >= 0) close(lock);
    json_decref(paths);
    free(merged);
    return ok;
}

bool store_merge(const char *folder, Error *err) {
    int lock = take_merge_lock(folder);
    char *merged = path_join(folder, MERGED_FILE);
    json_t *paths = run_file_paths(folder, err);
    Digest listing = listing_digest(paths);
    bool ok = paths && store_check_format(folder, err) &&
              (merge_is_current(merged, listing) || write_merge(merged, paths, listing, err));
    json_decref(paths);
    free(merged);
    if (lock >= 0) close(lock);
    return ok;
}
