// Errors go up: the callee gives the cause, the caller adds the place, and only the CLI prints.
#pragma once

#include "base/portable.h"

BEGIN_C_LINKAGE

// The values are the program's exit statuses.
typedef enum { ERROR_NONE = 0, ERROR_INPUT = 2, ERROR_RUN = 3 } ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[2048];
} Error;

void error_set(Error *err, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);
void error_add_place(Error *err, const char *format, ...) PRINTF_LIKE(2);

static inline bool error_raised(void) {
    return false;
}

// Each is false, for `return error_input(err, ...)`. Macros, so that analysers can see that.
#define error_input(err, ...) (error_set(err, ERROR_INPUT, __VA_ARGS__), error_raised())
#define error_run(err, ...) (error_set(err, ERROR_RUN, __VA_ARGS__), error_raised())
// Puts "PLACE: " before the message.
#define error_prefix(err, ...) (error_add_place(err, __VA_ARGS__), error_raised())

END_C_LINKAGE
