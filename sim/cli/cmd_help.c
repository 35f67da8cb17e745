#include "sim/cli/help.h"
#include "sim/cli/output.h"

static const Flag flags[] = {{.name = "man", .help = "print the man page, in roff"}};

static Status help(const Arguments *arguments, Error *err) {
    Text out = {0};
    if (flag_given(arguments, "man")) {
        help_man_page(&out);
    } else if (arguments->operands.count) {
        const Command *command = command_find(arguments->operands.items[0], err);
        if (!command) return STATUS_BAD_INPUT;
        help_page(command, &out);
    } else {
        help_overview(&out);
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
