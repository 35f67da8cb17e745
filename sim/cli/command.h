// A command is one file, cmd_NAME.c, that defines `const Command NAME_command`, and one row of
// commands.def. Parsing, --help and the man page come from this data.
#pragma once

#include "base/text.h"

typedef enum {
    STATUS_OK = 0,
    STATUS_FINDING = 1, // a regression or a failed expectation
    STATUS_BAD_INPUT = ERROR_INPUT,
    STATUS_FAILED = ERROR_RUN,
} Status;

static inline Status status_of(bool ok, const Error *err) {
    return ok ? STATUS_OK : err->kind == ERROR_INPUT ? STATUS_BAD_INPUT : STATUS_FAILED;
}

typedef struct {
    const char *name;  // without the dashes
    char letter;       // the short form, or 0
    const char *value; // what --help calls its value; NULL for a switch
    bool required, repeatable;
    const char *help;
} Flag;

typedef struct Arguments Arguments;

enum { ANY_NUMBER = INT32_MAX };

typedef struct {
    const char *name;
    const char *summary;  // one line, in lower case, without a full stop
    const char *operands; // as in the usage line: "STORE [RUN]"; NULL for none
    int min_operands, max_operands;
    const Flag *flags;
    size_t flag_count;
    const char *details;          // optional: lines of at most 80 columns, each with its newline
    void (*more_help)(Text *out); // optional: help that is built from a table
    // The caller prints `err` when the status is 2 or 3 and it has a message.
    Status (*run)(const Arguments *arguments, Error *err);
} Command;

#define WITH_FLAGS(table) .flags = (table), .flag_count = COUNT_OF(table)

// In the order of --help, and NULL after the last.
extern const Command *const commands[];
const Command *command_find(const char *name, Error *err);

typedef struct {
    const char **items;
    size_t count;
} Words;

// The strings are those of argv.
struct Arguments {
    const Command *command;
    Words operands;
    Words *values; // for each of the command's flags
    bool help;
};

// `words` follow the command's name. Flags and operands may be mixed, and `--` ends the flags.
bool arguments_parse(Arguments *arguments, const Command *command, Words words, Error *err);
void arguments_free(Arguments *arguments);

// A flag that the command does not have reads as not given.
bool flag_given(const Arguments *arguments, const char *name);
const char *flag_text(const Arguments *arguments, const char *name, const char *fallback);
Words flag_words(const Arguments *arguments, const char *name); // of a repeatable flag
// These leave `value` alone if the flag was not given. The limits are included.
bool flag_int(const Arguments *arguments, const char *name, int min, int max, int *value,
              Error *err);
bool flag_real(const Arguments *arguments, const char *name, double min, double max, double *value,
               Error *err);
