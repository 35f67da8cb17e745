#include "sim/cli/command.h"

#include "base/words.h"

#define COMMAND(name) extern const Command name##_command;
#include "sim/cli/commands.def"
#undef COMMAND

static const Command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "sim/cli/commands.def"
#undef COMMAND
};

const Command *command_at(size_t index) {
    return index < COUNT_OF(commands) ? commands[index] : NULL;
}

const Command *command_find(const char *name, Error *err) {
    Nearest nearest = {.word = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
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
