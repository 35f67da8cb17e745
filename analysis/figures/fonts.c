#include "analysis/figures/fonts.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/process.h"
#include "analysis/figures/wording.h"

// Any font has Latin letters and general punctuation, and so the figures' own signs.
static bool is_common(int32_t code) {
    return code < 0x100 || (code >= 0x2000 && code < 0x2070) || code == 0x2212;
}

// True where fontconfig cannot be asked.
static bool is_installed(int32_t code, const char *character, json_t *installed) {
    if (!json_object_get(installed, character)) {
        char *pattern = string_format(":charset=%x", (unsigned)code);
        Text unused = {0};
        Ending ending = process_run(NAMES("fc-list", "--quiet", pattern), ".", &unused);
        json_put_bool(installed, character, ending.start_error || ending.succeeded);
        text_free(&unused);
        free(pattern);
    }
    return !json_is_false(json_object_get(installed, character));
}

void guard_missing_glyphs(Text *script, json_t *installed) {
    char *plain = text_take(script);
    for (const char *at = plain; *at;) {
        int32_t code;
        size_t size = next_character(at, &code);
        char *character = string_format("%.*s", (int)size, at);
        if (is_common(code) || is_installed(code, character, installed)) {
            text_append(script, character);
        } else {
            text_printf(script, "\".lacking(\"%s\").\"", character);
        }
        free(character);
        at += size;
    }
    free(plain);
}

void list_missing_glyphs(json_t *installed, Text *out) {
    const char *character;
    json_t *found;
    json_object_foreach(installed, character, found) {
        if (json_is_false(found)) text_append(out, character);
    }
}
