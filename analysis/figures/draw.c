#include "analysis/figures/draw.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/data.h"
#include "analysis/figures/process.h"
#include "base/file.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char *page_path(const char *name, const char *folder, const char *ending) {
    char *file = string_format("%s.%s", name, ending), *path = path_join(folder, file);
    free(file);
    return path;
}

// Empties the text.
static bool save(const Page *page, const char *folder, const char *ending, Text *text, Error *err) {
    char *path = page_path(page->name, folder, ending);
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
static bool run_gnuplot(const char *script, const char *folder, Text *messages, Error *err) {
    Ending ending = process_run(NAMES("gnuplot", "--default-settings", script), folder, messages);
    if (ending.start_error) {
        error_set(err, ERROR_RUN,
                  "cannot start gnuplot: %s. Install it (on Debian, gnuplot-nox), or copy the "
                  "folder and run the .gp scripts elsewhere",
                  strerror(ending.start_error));
    } else if (!ending.succeeded) {
        error_set(err, ERROR_RUN, "gnuplot failed: %.600s", last_line(messages));
    }
    return ending.succeeded;
}

static const struct {
    const char *format, *last_bytes; // of a whole file, but for white space
} pictures[] = {{"pdf", "%%EOF"}, {"svg", "</svg>"}, {"png", "IEND\xae\x42\x60\x82"}};

static void remove_file(const char *name, const char *folder, const char *ending) {
    char *path = page_path(name, folder, ending);
    unlink(path);
    free(path);
}

// All formats, so that no picture of earlier data stays beside the new CSV.
static void remove_pictures(const char *name, const char *folder) {
    for (size_t i = 0; i < COUNT_OF(pictures); i++) remove_file(name, folder, pictures[i].format);
}

static bool file_ends_with(const char *path, const char *last_bytes) {
    char tail[16];
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    size_t got =
        fseek(file, -(long)sizeof tail, SEEK_END) == 0 ? fread(tail, 1, sizeof tail, file) : 0;
    fclose(file);
    return memmem(tail, got, last_bytes, strlen(last_bytes)) != NULL;
}

// gnuplot does not report a write that fails.
static bool check_pictures(const Page *page, Look look, const char *folder, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(pictures); i++) {
        char *path = page_path(page->name, folder, pictures[i].format);
        ok = !strstr(look.formats, pictures[i].format) ||
             file_ends_with(path, pictures[i].last_bytes) ||
             error_run(err, "gnuplot did not write all of %s; is the disk full?", path);
        free(path);
    }
    return ok;
}

bool page_draw(const Page *page, Look look, const char *folder, Text *messages, Error *err) {
    char *script = page_path(page->name, ".", "gp");
    remove_pictures(page->name, folder);
    bool ok = run_gnuplot(script, folder, messages, err) && check_pictures(page, look, folder, err);
    if (!ok) remove_pictures(page->name, folder);
    free(script);
    return ok;
}

void pages_remove(const Chart *chart, size_t first, const char *folder) {
    for (size_t i = first; i < MAX_PAGES; i++) {
        char *name = page_name(chart, i), *script = page_path(name, folder, "gp");
        // A user's copy of a script still starts with the name of the original.
        char *start = string_format(SCRIPT_START " and run 'gnuplot %s.gp'", name);
        if (file_starts_with(script, start)) {
            remove_pictures(name, folder);
            remove_file(name, folder, "csv");
            remove_file(name, folder, "gp");
        }
        free(start);
        free(script);
        free(name);
    }
}
