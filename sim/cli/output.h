// Results go to standard output, messages to standard error.
#pragma once

#include "base/io/sheet.h"

// A failed write is reported when the command ends.
void print_text(const Text *text);
// Adds the newline, and shows control characters as escapes.
void print_line(const char *format, ...) PRINTF_LIKE(1);
void print_sheet(const Sheet *sheet);
void print_json_line(const json_t *value);

// "specsim: MESSAGE" and a newline. Control characters are shown as escapes, so a name from a
// user's file cannot steer the terminal.
void print_message(const char *format, ...) PRINTF_LIKE(1);
// Each line of `lines` as a message.
void print_messages(const Text *lines);

// One line that rewrites itself on a terminal, and a line now and then in a log. Messages and
// results clear it first. `done` is the share of the work, from which the time left is estimated.
void progress_show(double done, const char *label);
void progress_end(void);
