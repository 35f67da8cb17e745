#include "traces/chat/jinja.h"

#include "base/file.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// Inside the program, so that it needs no file beside it.
__asm__(".pushsection .rodata\n"
        ".globl jinja_script\n"
        "jinja_script: .incbin \"traces/chat/render.py\"\n"
        ".byte 0\n"
        ".popsection");
extern const char jinja_script[];

static bool receive(Jinja *jinja, Text *out, Error *err) {
    Text line = {0};
    ssize_t length = getline(&line.data, &line.capacity, jinja->channel);
    json_t *answer = length > 0 ? json_loads(line.data, JSON_ALLOW_NUL, NULL) : NULL;
    const json_t *text = json_object_get(answer, "text");
    bool ok = json_is_string(text);
    if (ok) {
        text_append_bytes(out, json_string_value(text), json_string_length(text));
    } else {
        jinja->spent = !answer || json_is_true(json_object_get(answer, "fatal"));
        error_set(err, answer ? ERROR_INPUT : ERROR_RUN, "%.500s",
                  json_text_or(answer, "error", "Python stopped"));
    }
    json_decref(answer);
    text_free(&line);
    return ok;
}

bool jinja_ask(Jinja *jinja, const json_t *request, Text *out, Error *err) {
    char *json = json_dumps(request, JSON_COMPACT), *line = string_format("%s\n", json ? json : "");
    ssize_t sent = 0;
    for (size_t done = 0, length = strlen(line); done < length && sent >= 0; done += sent) {
        sent = send(fileno(jinja->channel), line + done, length - done, MSG_NOSIGNAL);
    }
    free(line);
    free(json);
    return receive(jinja, out, err);
}

static bool start_with(Jinja *jinja, const char *python) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return false;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const char *arguments[] = {python, "-c", jinja_script, NULL};
    *jinja = (Jinja){0};
    if (posix_spawnp(&jinja->child, python, &files, NULL, (char *const *)arguments, environ) != 0) {
        jinja->child = 0;
    }
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    jinja->channel = fdopen(ends[0], "r");
    Error unused;
    if (jinja->channel && receive(jinja, &jinja->version, &unused)) return true;
    jinja_stop(jinja);
    return false;
}

bool jinja_start(Jinja *jinja) {
    const char *named = getenv("SPECSIM_PYTHON");
    if (named && *named) return start_with(jinja, named);
    char *program = realpath("/proc/self/exe", NULL),
         *folder = path_folder(program ? program : "/");
    char *beside = path_join(folder, "python3");
    bool ok = start_with(jinja, beside) || start_with(jinja, "python3") ||
              start_with(jinja, "/usr/bin/python3");
    free(beside);
    free(folder);
    free(program);
    return ok;
}

void jinja_stop(Jinja *jinja) {
    if (jinja->channel) fclose(jinja->channel);
    if (jinja->child) waitpid(jinja->child, NULL, 0);
    text_free(&jinja->version);
    *jinja = (Jinja){0};
}
