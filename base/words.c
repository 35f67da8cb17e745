#include "base/words.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LONGEST_GUESSED_WORD = 64, SHORTEST_GUESSED_PART = 3 };

bool parse_int(const char *word, int64_t min, int64_t max, int64_t *value, Error *err) {
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(word, &end, 10);
    if (end == word || *end) return error_input(err, "'%.80s' is not a whole number", word);
    if (errno || number < min || number > max) {
        return error_input(err, "%.80s is outside %" PRId64 " to %" PRId64, word, min, max);
    }
    *value = number;
    return true;
}

bool parse_real(const char *word, double min, double max, double *value, Error *err) {
    char *end = NULL;
    double number = strtod(word, &end);
    if (end == word || *end || !isfinite(number)) {
        return error_input(err, "'%.80s' is not a number", word);
    }
    if (number < min || number > max) {
        return error_input(err, "%.80s is outside %g to %g", word, min, max);
    }
    *value = number == 0 ? 0 : number; // -0 is 0
    return true;
}

static int plain_letter(char c) {
    return c == '-' || c == ' ' ? '_' : tolower((unsigned char)c);
}

bool word_is(const char *word, const char *name) {
    for (; *word && plain_letter(*word) == plain_letter(*name); word++) name++;
    return !*word && !*name;
}

void nearest_offer(Nearest *nearest, const char *name) {
    size_t length = strlen(nearest->word);
    if (length > LONGEST_GUESSED_WORD) return;
    size_t distance = string_distance(nearest->word, name), allowed = length / 3 + 1;
    if (distance > allowed) {
        // "batch" for batch_size: a worse guess than any misspelling.
        bool is_part = strcasestr(name, nearest->word) || strcasestr(nearest->word, name);
        if (!is_part || length < SHORTEST_GUESSED_PART) return;
    }
    if (!nearest->best || distance < nearest->distance) {
        nearest->best = name;
        nearest->distance = distance;
    }
}

void nearest_suggest(const Nearest *nearest, const char *prefix, Error *err) {
    if (!nearest->best) return;
    error_set(err, err->kind, "%s; did you mean '%s%s'?", err->message, prefix, nearest->best);
}
