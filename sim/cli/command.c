// The list of commands, and `help`, which is about that list.
#include "sim/cli/command.h"

#include "base/words.h"
#include "sim/cli/help.h"
#include "sim/cli/output.h"

#define COMMAND(name) extern const Command name##_command;
#include "sim/cli/commands.def"
#undef COMMAND

const Command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "sim/cli/commands.def"
#undef COMMAND
    NULL};

const Command *command_find(const char *name, Error *err) {
    Nearest nearest = {.word = name};
    for (size_t i = 0; commands[i]; i++) {
        if (string_equals(commands[i]->name, name)) return commands[i];
        nearest_offer(&nearest, commands[i]->name);
    }
    if (string_ends_with(name, ".ini")) {
        error_set(err, ERROR_INPUT, "a command is missing; did you mean 'specsim run %s'?", name);
        return NULL;
    }
    error_set(err, ERROR_INPUT, "unknown command '%s'", name);
    nearest_suggest(&nearest, "", err);
    return NULL;
}

static const Flag flags[] = {{.name = "man", .help = "print the man page, in roff"}};

static Status help(const Arguments *arguments, Error *err) {
    Text out = {0};
    if (flag_given(arguments, "man")) {
        help_man_page(commands, &out);
    } else if (arguments->operands.count) {
        const Command *command = command_find(arguments->operands.items[0], err);
        if (!command) return STATUS_BAD_INPUT;
        help_page(command, &out);
    } else {
        help_overview(commands, &out);
    }
    print_text(&out);
    text_free(&out);
    return STATUS_OK;
}

const Command help_command = {.name = "help",
                              .summary = "list the commands, or explain one",
                              .operands = "[COMMAND]",
                              .max_operands = 1,
                              WITH_FLAGS(flags),
                              .run = help};
