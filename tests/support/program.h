// Runs the built program as a user would. Tests that do so live under tests/cli.
#pragma once

#include "base/json.h"
#include "tests/support/scratch.h"

typedef struct {
    int status;            // the exit status, or 128 + the signal
    const char *out, *err; // valid to the end of the test
} Outcome;

const char *specsim_path(void);
// `arguments` ends with NULL, and its first is looked up in PATH. No shell reads them.
Outcome run_program(const char *const *arguments);
#define run_specsim(...) run_program((const char *const[]){specsim_path(), __VA_ARGS__, NULL})

#define assert_status(outcome, expected)                                                           \
    cr_assert_eq((outcome).status, expected, "status %d:\n%s%s", (outcome).status, (outcome).out,  \
                 (outcome).err)

// JSON Lines as an array, for the caller to release.
json_t *parse_json_lines(const char *text);
