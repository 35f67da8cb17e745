// Creating a store and adding runs to it.
#include "analysis/store/run_file.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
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

bool store_create(const char *folder, Error *err) {
    char *runs = path_join(folder, RUNS_FOLDER), *merged = path_join(folder, MERGED_FILE);
    bool ok = store_check_format(folder, err);
    if (ok && file_exists(merged) && !folder_exists(runs)) {
        ok =
            error_input(err,
                        "%s has no " RUNS_FOLDER "/ beside it, so a new merge would lose its runs; "
                        "choose another output",
                        merged);
    }
    ok = ok && folder_create(runs, err) && check_writable(folder, err) && check_writable(runs, err);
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
