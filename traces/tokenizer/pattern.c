#include "traces/tokenizer/pattern.h"

#include "base/io/unicode.h"

#include <oniguruma.h>
#include <string.h>

enum { MAX_PATTERN_BYTES = 1 << 16 };

struct Pattern {
    regex_t *regex;
    OnigRegion *region;
};

static bool pattern_error(int code, OnigErrorInfo *info, Error *err) {
    OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(message, code, info);
    return error_input(err, "the tokenizer's pattern fails: %s", (const char *)message);
}

static Pattern *compile(const char *expression, OnigSyntaxType *syntax, Error *err) {
    size_t length = strlen(expression);
    if (length > MAX_PATTERN_BYTES) {
        error_set(err, ERROR_INPUT, "a pattern is longer than the limit of %d bytes",
                  MAX_PATTERN_BYTES);
        return NULL;
    }
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1); // does nothing the second time
    Pattern *pattern = NEW(Pattern, 1);
    OnigErrorInfo info;
    const OnigUChar *start = (const OnigUChar *)expression;
    int code =
        onig_new(&pattern->regex, start, start + length, ONIG_OPTION_NONE, encoding, syntax, &info);
    if (code != ONIG_NORMAL) {
        pattern_error(code, &info, err);
        free(pattern);
        return NULL;
    }
    pattern->region = onig_region_new();
    return pattern;
}

Pattern *pattern_new(const char *expression, Error *err) {
    return compile(expression, ONIG_SYNTAX_ONIGURUMA, err);
}

Pattern *pattern_from_json(const json_t *definition, Error *err) {
    const char *expression = json_text_or(definition, "Regex", NULL);
    const char *literal = json_text_or(definition, "String", NULL);
    if (expression) return pattern_new(expression, err);
    if (literal) return compile(literal, ONIG_SYNTAX_ASIS, err);
    error_set(err, ERROR_INPUT, "a pattern needs a Regex or a String");
    return NULL;
}

void pattern_free(Pattern *pattern) {
    if (!pattern) return;
    onig_region_free(pattern->region, 1);
    onig_free(pattern->regex);
    free(pattern);
}

// The first match at `from` or later. The result is Oniguruma's: negative where there is none.
static int search(Pattern *pattern, Bytes text, const char *from, Bytes *match) {
    const OnigUChar *start = (const OnigUChar *)text.data, *end = start + text.length;
    int code = onig_search(pattern->regex, start, end, (const OnigUChar *)from, end,
                           pattern->region, ONIG_OPTION_NONE);
    if (code < 0) return code;
    int first = max_int(pattern->region->beg[0], (int)(from - text.data)); // \K can look back
    *match = (Bytes){text.data + first, max_int(pattern->region->end[0] - first, 0)};
    return code;
}

bool pattern_segments(Pattern *pattern, Bytes text, SegmentVisitor *visit, void *context,
                      Error *err) {
    const char *done = text.data, *from = text.data, *end = text.data + text.length;
    bool matched = false;
    while (from < end) {
        Bytes match;
        int code = search(pattern, text, from, &match);
        if (code == ONIG_MISMATCH) break;
        if (code < 0) return pattern_error(code, NULL, err);
        if (match.length == 0 && matched && match.data == done) {
            utf8_next(&from, end); // an empty match counts only away from the last one
            continue;
        }
        Bytes before = {done, match.data - done};
        if (before.length > 0 && !visit(context, before, false, err)) return false;
        if (!visit(context, match, true, err)) return false;
        done = from = match.data + match.length;
        matched = true;
    }
    return done == end || visit(context, (Bytes){done, end - done}, false, err);
}
