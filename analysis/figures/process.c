#include "analysis/figures/process.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int start(const char *const *arguments, const char *folder, int output, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    posix_spawn_file_actions_addchdir_np(&actions, folder);
    int failure =
        posix_spawnp(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

Ending process_run(const char *const *arguments, const char *folder, Text *messages) {
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) != 0) return (Ending){.start_error = errno};
    pid_t child = 0;
    Ending ending = {.start_error = start(arguments, folder, ends[1], &child)};
    close(ends[1]);
    char bytes[BUFSIZ];
    for (ssize_t count; (count = read(ends[0], bytes, sizeof bytes)) > 0;)
        text_append_bytes(messages, bytes, (size_t)count);
    close(ends[0]);
    ending.succeeded = !ending.start_error && waitpid(child, &status, 0) == child && status == 0;
    return ending;
}
