#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(Error *err, ErrorKind kind, const char *format, ...) {
    Error fresh = {.kind = kind}; // an argument may point into the old message
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *err = fresh;
}

void error_add_place(Error *err, const char *format, ...) {
    char place[sizeof err->message / 2]; // a long place must not push the cause out
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    error_set(err, err->kind, "%s: %s", place, err->message);
}
