#include "base/io/json_repair.h"

#include <errno.h>
#include <string.h>

// Returns the bytes that it consumed, and sets `replacement` if they are to be replaced.
static size_t scan_literal(const char *at, const char **replacement, const char **suffix) {
    static const char *const not_finite[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < COUNT_OF(not_finite); i++) {
        if (!string_starts_with(at, not_finite[i])) continue;
        *replacement = "null";
        return strlen(not_finite[i]);
    }
    size_t length = strspn(at, "+-.0123456789eE");
    if (length == 0) return 1;
    char *end;
    errno = 0;
    (void)strtoll(at, &end, 10);
    if (errno == ERANGE && end == at + length) *suffix = ".0";
    return length;
}

bool json_repair(Text *json) {
    Text repaired = {0};
    bool in_string = false, changed = false;
    const char *at = text_string(json), *end = at + json->length;
    while (at < end) {
        const char *replacement = NULL, *suffix = NULL;
        size_t length = 1;
        if (*at == '"') {
            in_string = !in_string;
        } else if (!in_string) {
            length = scan_literal(at, &replacement, &suffix);
        } else if (*at == '\\') {
            length = at[1] ? 2 : 1;
        }
        if (replacement) {
            text_append(&repaired, replacement);
        } else {
            text_append_bytes(&repaired, at, length);
        }
        if (suffix) text_append(&repaired, suffix);
        changed = changed || replacement || suffix;
        at += length;
    }
    text_free(json);
    *json = repaired;
    return changed;
}
