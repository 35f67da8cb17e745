#include "tests/support/program.h"

#include "base/file.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNAL_STATUS_BASE = 128 };

const char *specsim_path(void) {
    const char *path = getenv("SPECSIM");
    return path ? path : "build/specsim";
}

static const char *contents(const char *path) {
    Text text = {0};
    Error err = {0};
    assert_ok(file_read(path, SIZE_MAX, &text, &err), err);
    return keep_until_exit(text_take(&text));
}

Outcome run_program(const char *const *arguments) {
    const char *out = scratch_path(".stdout"), *err = scratch_path(".stderr");
    int create = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out, create, 0600);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err, create, 0600);
    pid_t child = 0;
    int failure =
        posix_spawnp(&child, arguments[0], &files, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&files);
    cr_assert_eq(failure, 0, "cannot start %s: %s", arguments[0], strerror(failure));
    int status = 0;
    cr_assert_eq(waitpid(child, &status, 0), child);
    return (Outcome){.status = WIFEXITED(status) ? WEXITSTATUS(status)
                                                 : SIGNAL_STATUS_BASE + WTERMSIG(status),
                     .out = contents(out),
                     .err = contents(err)};
}

json_t *parse_json_lines(const char *text) {
    json_t *rows = json_array();
    while (*text) {
        size_t length = strcspn(text, "\n");
        json_t *row = json_loadb(text, length, 0, NULL);
        cr_assert_not_null(row, "not JSON: %.*s", (int)length, text);
        json_array_append_new(rows, row);
        text += length + (text[length] == '\n');
    }
    return rows;
}
