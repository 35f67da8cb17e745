#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char *room_for(Text *text, size_t length) {
    text->data = grow(text->data, &text->capacity, text->length + length + 1, 1);
    return text->data + text->length;
}

void text_append_bytes(Text *text, const char *bytes, size_t length) {
    char *end = room_for(text, length);
    if (length) memcpy(end, bytes, length);
    end[length] = '\0';
    text->length += length;
}

void text_append(Text *text, const char *string) {
    text_append_bytes(text, string, strlen(string));
}

__attribute__((nonnull(2))) static void append_formatted(Text *text, const char *format,
                                                         va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t length = (size_t)max_int(vsnprintf(NULL, 0, format, again), 0);
    va_end(again);
    vsnprintf(room_for(text, length), length + 1, format, arguments);
    text->length += length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(text, format, arguments);
    va_end(arguments);
}

void text_append_real(Text *text, double value) {
    char digits[32];
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value) break;
    }
    text_append(text, digits);
}

const char *text_string(const Text *text) {
    return text->data ? text->data : "";
}

void text_clear(Text *text) {
    text->length = 0;
    if (text->data) text->data[0] = '\0';
}

char *text_take(Text *text) {
    char *string = text->data ? text->data : string_copy("");
    *text = (Text){0};
    return string;
}

void text_free(Text *text) {
    free(text->data);
    *text = (Text){0};
}

char *string_copy(const char *string) {
    return duplicate(string, strlen(string) + 1);
}

char *string_format(const char *format, ...) {
    Text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&text, format, arguments);
    va_end(arguments);
    return text_take(&text);
}

bool string_equals(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool string_starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool string_ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(string + length - suffix_length, suffix) == 0;
}

size_t string_distance(const char *a, const char *b) {
    size_t width = strlen(b);
    size_t *row = NEW(size_t, width + 1);
    for (size_t j = 0; j <= width; j++) row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replace =
                diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
            size_t shift = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replace < shift ? replace : shift;
        }
    }
    size_t distance = row[width];
    free(row);
    return distance;
}

ShortText byte_size(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++) bytes /= 1024;
    int decimals = unit == 0 || bytes >= 100 ? 0 : bytes >= 10 ? 1 : 2;
    ShortText size;
    snprintf(size.text, sizeof size.text, "%.*f %s", decimals, bytes, units[unit]);
    return size;
}
