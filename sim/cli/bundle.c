#include "sim/cli/bundle.h"

#include "base/file.h"

enum { LEVELS_SEARCHED = 3 }; // build/sanitize/specsim

static bool holds_bundle(const char *folder) {
    char *config = path_join(folder, BUNDLE_MODEL "/config.json");
    bool found = file_exists(config);
    free(config);
    return found;
}

char *bundle_folder(Error *err) {
    char *place = realpath("/proc/self/exe", NULL), *found = NULL;
    for (int level = 0; place && !found && level < LEVELS_SEARCHED; level++) {
        char *folder = path_folder(place), *installed = path_join(folder, "share/specsim");
        if (holds_bundle(folder)) {
            found = string_copy(folder);
        } else if (holds_bundle(installed)) {
            found = string_copy(installed);
        }
        free(installed);
        free(place);
        place = folder;
    }
    free(place);
    if (!found) {
        error_set(err, ERROR_INPUT,
                  "the bundled model is not beside this program; 'make install' puts it in "
                  "PREFIX/share/specsim");
    }
    return found;
}
