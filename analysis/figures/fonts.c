#include "analysis/figures/fonts.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/process.h"

#include <utf8proc.h>

// Any font has Latin letters and general punctuation, and so the figures' own signs.
static bool is_common(int32_t code) {
    return code < 0x100 || (code >= 0x2000 && code < 0x2070) || code == 0x2212;
}

// Takes over the pattern. True where fontconfig cannot be asked.
static bool any_font_matches(char *pattern) {
    Text unused = {0};
    Ending ending = process_run(NAMES("fc-list", "--quiet", "--", pattern), ".", &unused);
    text_free(&unused);
    free(pattern);
    return ending.start_error || ending.succeeded;
}

void glyphs_look_up(const char *text, json_t *installed) {
    while (*text) {
        utf8proc_int32_t code = 0;
        int size = (int)utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
        if (size > 0 && !is_common(code)) {
            char *character = string_format("%.*s", size, text);
            if (!json_object_get(installed, character)) {
                json_put_bool(installed, character,
                              any_font_matches(string_format(":charset=%x", (unsigned)code)));
            }
            free(character);
        }
        text += max_int(size, 1);
    }
}

bool font_is_installed(const char *family) {
    // Every system has its own look-alikes for these.
    static const char *const classics[] = {"Helvetica", "Times", "Courier", "serif", "sans-serif"};
    for (size_t i = 0; i < COUNT_OF(classics); i++) {
        if (string_equals(family, classics[i])) return true;
    }
    return any_font_matches(string_format(":family=%s", family));
}

void glyphs_list_missing(json_t *installed, Text *out) {
    const char *character;
    json_t *found;
    json_object_foreach(installed, character, found) {
        if (json_is_false(found)) text_append(out, character);
    }
}
