#include "base/io/unicode.h"

#include <utf8proc.h>

static bool is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

// The bytes that the longest valid beginning of `text` has.
static size_t valid_length(const char *text, size_t length) {
    size_t done = 0;
    while (done < length) {
        utf8proc_int32_t character;
        const uint8_t *at = (const uint8_t *)text + done;
        utf8proc_ssize_t step = *at < 0x80 ? 1 : utf8proc_iterate(at, length - done, &character);
        if (step < 0) break;
        done += step;
    }
    return done;
}

bool utf8_is_valid(const char *text, size_t length) {
    return valid_length(text, length) == length;
}

// The bytes that one U+FFFD stands for: as many as could have begun a character (Unicode 3.9).
static size_t broken_length(const char *text, size_t length) {
    size_t count = 1;
    for (; count < length && count < 3; count++) {
        uint8_t completed[4] = {0x80, 0x80, 0x80, 0x80};
        for (size_t i = 0; i <= count; i++) completed[i] = text[i];
        utf8proc_int32_t character;
        if (utf8proc_iterate(completed, 4, &character) <= (utf8proc_ssize_t)count) break;
    }
    return count;
}

void utf8_append_repaired(Text *text, const char *bytes, size_t length) {
    for (const char *end = bytes + length;;) {
        size_t valid = valid_length(bytes, end - bytes);
        text_append_bytes(text, bytes, valid);
        bytes += valid;
        if (bytes == end) return;
        text_append(text, REPLACEMENT_CHARACTER);
        bytes += broken_length(bytes, end - bytes);
    }
}

void utf8_append(Text *text, int32_t character) {
    uint8_t bytes[4];
    text_append_bytes(text, (const char *)bytes, utf8proc_encode_char(character, bytes));
}

int32_t utf8_next(const char **at, const char *end) {
    utf8proc_int32_t character;
    utf8proc_ssize_t step = utf8proc_iterate((const uint8_t *)*at, end - *at, &character);
    *at += step > 0 ? step : 1;
    return character;
}

int32_t utf8_previous(const char *start, const char **at) {
    const char *end = *at;
    do --*at;
    while (*at > start && is_continuation(**at));
    const char *first = *at;
    return utf8_next(&first, end);
}

static bool is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

const char *utf8_skip_space(const char *start, const char *end) {
    for (const char *next = start; next < end && is_space(utf8_next(&next, end));) start = next;
    return start;
}

const char *utf8_skip_space_back(const char *start, const char *end) {
    for (const char *back = end; back > start && is_space(utf8_previous(start, &back));) end = back;
    return end;
}

bool unicode_is_word(int32_t character) {
    enum { NON_JOINER = 0x200C, JOINER = 0x200D };
    utf8proc_category_t category = utf8proc_category(character);
    // Letters, marks, decimal digits and letter numbers are neighbours in the list of categories.
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character == NON_JOINER || character == JOINER;
}
