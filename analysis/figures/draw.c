#include "analysis/figures/draw.h"

#include "analysis/figures/data.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_COMPLAINT_BYTES = 600 };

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
    return save(page, folder, "gp", &text, err);
}

// Returns an errno value. No shell is involved, and the user's start-up files are not read.
static int start_gnuplot(char *script, const char *folder, int messages, pid_t *child) {
    char *arguments[] = {"gnuplot", "--default-settings", script, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, messages, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    posix_spawn_file_actions_addchdir_np(&actions, folder);
    int failure = posix_spawnp(child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

// gnuplot's last line is the cause; those before it quote the script.
static const char *last_line(Text *messages) {
    while (messages->length && strchr(" \n", messages->data[messages->length - 1]))
        messages->data[--messages->length] = 0;
    const char *all = text_string(messages), *last = strrchr(all, '\n');
    return last ? last + 1 : all;
}

static bool await_gnuplot(pid_t child, int pipe_end, Error *err) {
    Text messages = {0};
    char bytes[MAX_COMPLAINT_BYTES];
    for (ssize_t count; (count = read(pipe_end, bytes, sizeof bytes)) > 0;)
        text_append_bytes(&messages, bytes, (size_t)count);
    int status = 0;
    bool ok = (waitpid(child, &status, 0) == child && status == 0) ||
              error_run(err, "gnuplot failed: %.*s", MAX_COMPLAINT_BYTES, last_line(&messages));
    text_free(&messages);
    return ok;
}

static bool run_gnuplot(char *script, const char *folder, Error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return error_run(err, "no pipe: %s", strerror(errno));
    pid_t child = 0;
    int failure = start_gnuplot(script, folder, ends[1], &child);
    close(ends[1]);
    bool ok = failure ? error_run(err,
                                  "cannot start gnuplot: %s. Install it (on Debian, gnuplot-nox), "
                                  "or copy the folder and run the .gp scripts elsewhere",
                                  strerror(failure))
                      : await_gnuplot(child, ends[0], err);
    close(ends[0]);
    return ok;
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
