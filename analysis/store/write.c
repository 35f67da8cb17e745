// Creating a store, adding runs to it and merging them.
#include "analysis/store/run_file.h"

#include "base/file.h"
#include "base/hash.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// Whether a writer on another host lives cannot be known, but none takes this long.
enum { ABANDONED_AFTER_SECONDS = 24 * 60 * 60 };

// Temporary files are named .NAME.HOST.PID.tmp by file_temporary_path.
static bool writer_is_dead(const char *name) {
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    char *marker = string_format(".h5.%s.", host);
    const char *found = strstr(name, marker);
    char *end = NULL;
    long pid = found ? strtol(found + strlen(marker), &end, 10) : 0;
    free(marker);
    return pid > 0 && string_equals(end, ".tmp") && kill((pid_t)pid, 0) != 0 && errno == ESRCH;
}

static void remove_leftovers(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        struct stat status;
        if (name[0] != '.' || !strstr(name, ".h5.") || !string_ends_with(name, ".tmp")) continue;
        if (fstatat(dirfd(listing), name, &status, 0) != 0) continue;
        if (writer_is_dead(name) || time(NULL) - status.st_mtime > ABANDONED_AFTER_SECONDS) {
            unlinkat(dirfd(listing), name, 0);
        }
    }
    closedir(listing);
}

static bool check_writable(const char *folder, Error *err) {
    if (access(folder, W_OK | X_OK) == 0) return true;
    return error_run(err, "cannot write to %s: %s", folder, strerror(errno));
}

static bool check_format(const char *path, Error *err) {
    hid_t file;
    FileState state = store_file_open(path, &file, err);
    hdf5_close(file);
    return state != FILE_TOO_NEW;
}

static bool check_run_formats(const char *folder, Error *err) {
    json_t *paths = run_file_paths(folder, err);
    bool ok = paths != NULL;
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        ok = check_format(json_string_value(json_array_get(paths, i)), err);
    }
    json_decref(paths);
    return ok;
}

bool store_create(const char *folder, Error *err) {
    char *runs = path_join(folder, RUNS_FOLDER), *merged = path_join(folder, MERGED_FILE);
    bool ok = check_format(merged, err);
    if (ok && file_exists(merged) && !folder_exists(runs)) {
        ok = error_input(err,
                         "%s has no " RUNS_FOLDER "/ beside it, so a new merge would lose its runs; "
                         "choose another output",
                         merged);
    }
    ok = ok && folder_create(runs, err) && check_writable(folder, err) &&
         check_writable(runs, err) && check_run_formats(folder, err);
    if (ok) {
        remove_leftovers(folder);
        remove_leftovers(runs);
    }
    free(merged);
    free(runs);
    return ok;
}

bool store_write(const char *folder, const Record *record, Error *err) {
    const char *id = json_text_or(record->identity, "id", "");
    if (!id[0] || id[0] == '.' || strchr(id, '/')) {
        return error_run(err, "\"%s\" cannot be the id of a run", id);
    }
    char *path = run_file_path(folder, id);
    bool ok = run_file_write(path, record, err);
    free(path);
    return ok;
}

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
    return current;
}

static bool cannot_write(const char *path, Error *err) {
    return error_run(err, "cannot write %s: %s; the runs in " RUNS_FOLDER "/ are unharmed", path,
                     errno ? strerror(errno) : "HDF5 failed");
}

// A damaged run is left out: listing the store names it.
static bool copy_run(const char *path, hid_t runs, const char *merged, Error *err) {
    hid_t file;
    FileState state = store_file_open_checked(path, &file, err);
    if (state != FILE_WHOLE) return state == FILE_DAMAGED;
    char *id = string_copy(path_name(path));
    id[strlen(id) - strlen(".h5")] = '\0';
    errno = 0;
    bool ok = H5Ocopy(file, "/", runs, id, H5P_DEFAULT, H5P_DEFAULT) >= 0 || cannot_write(merged, err);
    free(id);
    hdf5_close(file);
    return ok;
}

static bool write_merge(const char *merged, const json_t *paths, Digest listing, Error *err) {
    char *temporary = file_temporary_path(merged);
    errno = 0;
    hid_t file = hdf5_create(temporary);
    hid_t runs = file >= 0 ? hdf5_create_group(file, MERGED_GROUP) : H5I_INVALID_HID;
    bool ok = (runs >= 0 && write_format_version(file) &&
               hdf5_write_text(file, "merged_from", listing.hex)) ||
              cannot_write(merged, err);
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        ok = copy_run(json_string_value(json_array_get(paths, i)), runs, merged, err);
    }
    hdf5_close(runs);
    errno = 0;
    if (!hdf5_close(file) && ok) ok = cannot_write(merged, err);
    if (!ok) unlink(temporary);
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

bool store_merge(const char *folder, Error *err) {
    int lock = take_merge_lock(folder);
    char *merged = path_join(folder, MERGED_FILE);
    json_t *paths = run_file_paths(folder, err);
    Digest listing = listing_digest(paths);
    bool ok = paths && check_format(merged, err) &&
              (merge_is_current(merged, listing) || write_merge(merged, paths, listing, err));
    json_decref(paths);
    free(merged);
    if (lock >= 0) close(lock);
    return ok;
}
