// Creating a store and adding runs to it.
#include "analysis/store/run_file.h"

#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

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
        file_remove_leftovers(folder, ".h5");
        file_remove_leftovers(runs, ".h5");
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
