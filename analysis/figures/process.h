// Runs another program to its end, with no shell and no input.
#pragma once

#include "base/text.h"

typedef struct {
    int start_error; // an errno value, or 0 if it ran
    bool succeeded;
} Ending;

// `arguments` end with NULL, and the first is looked up in PATH. Both of the program's outputs are
// appended to `messages`.
Ending process_run(const char *const *arguments, const char *folder, Text *messages);
