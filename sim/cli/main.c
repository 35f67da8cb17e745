#include "kernels/cpu/blas.h"
#include "sim/cli/help.h"
#include "sim/cli/output.h"
#include "sim/experiment/build.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static Status call_command(const char *name, Words words, Error *err) {
    const Command *command = command_find(name, err);
    if (!command) return STATUS_BAD_INPUT;
    Arguments arguments = {0};
    Status status = STATUS_OK;
    if (!arguments_parse(&arguments, command, words, err)) {
        error_set(err, ERROR_INPUT, "%s\nSee 'specsim %s --help'.", err->message, name);
        status = STATUS_BAD_INPUT;
    } else if (arguments.help) {
        Text page = {0};
        help_page(command, &page);
        print_text(&page);
        text_free(&page);
    } else {
        status = command->run(&arguments, err);
    }
    arguments_free(&arguments);
    return status;
}

static Status dispatch(int argc, const char **argv, Error *err) {
    if (argc < 2) {
        Text overview = {0};
        help_overview(commands, &overview);
        fputs(text_string(&overview), stderr);
        text_free(&overview);
        return STATUS_BAD_INPUT;
    }
    if (string_equals(argv[1], "--version") || string_equals(argv[1], "-V")) {
        printf("specsim %s (build %s)\n", build_version(), build_name());
        return STATUS_OK;
    }
    bool wants_help = string_equals(argv[1], "--help") || string_equals(argv[1], "-h");
    return call_command(wants_help ? "help" : argv[1], (Words){argv + 2, (size_t)argc - 2}, err);
}

int main(int argc, char **argv) {
    blas_restart_for_wider_kernels(argv);
    signal(SIGXFSZ, SIG_IGN); // a file size limit is then an error like a full disk
    Error err = {0};
    Status status = dispatch(argc, (const char **)argv, &err);
    progress_end();
    if (status >= STATUS_BAD_INPUT && err.message[0]) print_message("%s", err.message);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_message("cannot write to standard output: %s", strerror(errno));
        return STATUS_FAILED;
    }
    return status;
}
