#include "analysis/figures/draw.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/data.h"
#include "analysis/figures/fonts.h"
#include "analysis/figures/process.h"
#include "base/file.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *page_path(const Page *page, const char *folder, const char *ending) {
    char *name = string_format("%s.%s", page->name, ending), *path = path_join(folder, name);
    free(name);
    return path;
}

// Empties the text.
static bool save(const Page *page, const char *folder, const char *ending, Text *text, Error *err) {
    char *path = page_path(page, folder, ending);
    bool ok = file_write(path, text->data, text->length, err);
    text_free(text);
    free(path);
    return ok;
}

bool page_save(const Page *page, Look look, const char *folder, Error *err) {
    Text text = {0};
    page_write_data(page, &text);
    if (!save(page, folder, "csv", &text, err)) return false;
    page_write_script(page, look, &text);
    guard_missing_glyphs(&text, look.glyphs);
    return save(page, folder, "gp", &text, err);
}

// gnuplot's last line is the cause; those before it quote the script.
static const char *last_line(Text *messages) {
    while (messages->length && strchr(" \n", messages->data[messages->length - 1]))
        messages->data[--messages->length] = 0;
    const char *all = text_string(messages), *last = strrchr(all, '\n');
    return last ? last + 1 : all;
}

// The user's start-up files are not read, so a store gives everyone the same figure.
static bool run_gnuplot(const char *script, const char *folder, Error *err) {
    Text messages = {0};
    Ending ending = process_run(NAMES("gnuplot", "--default-settings", script), folder, &messages);
    if (ending.start_error) {
        error_set(err, ERROR_RUN,
                  "cannot start gnuplot: %s. Install it (on Debian, gnuplot-nox), or copy the "
                  "folder and run the .gp scripts elsewhere",
                  strerror(ending.start_error));
    } else if (!ending.succeeded) {
        error_set(err, ERROR_RUN, "gnuplot failed: %.600s", last_line(&messages));
    }
    text_free(&messages);
    return ending.succeeded;
}

static const char *const pictures[] = {"pdf", "svg", "png"};

// All formats, so that no picture of earlier data stays beside the new CSV.
static void remove_pictures(const Page *page, const char *folder) {
    for (size_t i = 0; i < COUNT_OF(pictures); i++) {
        char *path = page_path(page, folder, pictures[i]);
        unlink(path);
        free(path);
    }
}

// gnuplot does not report a write that fails.
static bool check_pictures(const Page *page, Look look, const char *folder, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(pictures); i++) {
        char *path = page_path(page, folder, pictures[i]);
        struct stat file;
        ok = !strstr(look.formats, pictures[i]) || (stat(path, &file) == 0 && file.st_size > 0) ||
             error_run(err, "gnuplot did not write %s; is the disk full?", path);
        free(path);
    }
    return ok;
}

bool page_draw(const Page *page, Look look, const char *folder, Error *err) {
    char *script = page_path(page, ".", "gp");
    remove_pictures(page, folder);
    bool ok = run_gnuplot(script, folder, err) && check_pictures(page, look, folder, err);
    if (!ok) remove_pictures(page, folder);
    free(script);
    return ok;
}
