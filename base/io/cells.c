#include "base/io/cells.h"

#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <time.h>

#define DIGITS "0123456789"
#define NS_PER_SECOND 1000000000
#define MAX_TIME_NS 4.6e18 // the year 2115; differences still fit in 64 bits

enum { MAX_NUMBER_LENGTH = 63 };

static bool same_name(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, " _");
        b += strspn(b, " _");
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
        if (!*a) return true;
    }
}

const json_t *column_value(const json_t *record, const char *name) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)record, key, value) {
        if (!json_is_null(value) && same_name(key, name)) return value;
    }
    return NULL;
}

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

// The length of a thousands separator at `at`, if three digits follow it.
static size_t separator_length(const char *at, char decimal_mark) {
    static const char *const separators[] = {",", ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "’"};
    for (size_t i = 0; i < COUNT_OF(separators) && *at != decimal_mark; i++) {
        size_t length = strlen(separators[i]);
        if (string_starts_with(at, separators[i]) && strspn(at + length, DIGITS) == 3)
            return length;
    }
    return 0;
}

// The last point or comma, unless there are several of it. A comma marks no decimals where commas
// part the cells.
static char decimal_mark_of(const char *text, char delimiter) {
    const char *point = strrchr(text, '.'), *comma = strrchr(text, ',');
    if (comma && (!point || comma > point)) {
        bool groups = delimiter == ',' && !point && strspn(comma + 1, DIGITS) == 3;
        return groups || strchr(text, ',') != comma ? '.' : ',';
    }
    return point && strchr(text, '.') != point ? ',' : '.';
}

// NAN if it is none.
static double number_of(const CsvCell *cell) {
    if (json_is_number(cell->value)) return json_number_value(cell->value);
    const char *text = json_string_value(cell->value);
    if (!text || strlen(text) > MAX_NUMBER_LENGTH) return NAN;
    char plain[MAX_NUMBER_LENGTH + 1], mark = decimal_mark_of(text, cell->delimiter), *end;
    size_t length = 0;
    for (text += strspn(text, " "); *text; text++) {
        if (length > 0 && is_digit(plain[length - 1])) text += separator_length(text, mark);
        plain[length++] = *text == mark ? '.' : *text == '.' ? ',' : *text;
    }
    while (length > 0 && plain[length - 1] == ' ') length--;
    plain[length] = '\0';
    double number = strtod(plain, &end);
    return length > 0 && strspn(plain, DIGITS "+-.eE") == length && !*end ? number : NAN;
}

// "1.200" is a thousand times more in some countries than in others.
static bool may_be_thousands(const CsvCell *cell) {
    const char *text = json_string_value(cell->value);
    size_t whole = text ? strspn(text, DIGITS) : 0;
    if (whole < 1 || whole > 3 || *text == '0' || strlen(text) != whole + 4) return false;
    return text[whole] == decimal_mark_of(text, cell->delimiter) &&
           strspn(text + whole + 1, DIGITS) == 3;
}

static bool refuse(const CsvCell *cell, const char *expected, Error *err) {
    if (!cell->value) return error_input(err, "%s is missing", cell->name);
    char *value =
        json_dumps(cell->value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    error_set(err, ERROR_INPUT, "%s must be %s, not %.60s", cell->name, expected,
              value ? value : "");
    free(value);
    return false;
}

bool cell_count(CsvCell *cell, int *count, Error *err) {
    cell->ambiguous = may_be_thousands(cell);
    if (cell->ambiguous)
        return refuse(cell, "written without thousands separators or decimals", err);
    double number = number_of(cell);
    if (!(number >= 0 && number <= INT32_MAX && number == floor(number))) {
        return refuse(cell, "a whole number from 0 up", err);
    }
    *count = (int)number;
    return true;
}

bool cell_real(const CsvCell *cell, double *value, Error *err) {
    *value = number_of(cell);
    return isfinite(*value) || refuse(cell, "a number", err);
}

// Each passes over its part of a time, if that is there.
static const char *read_fraction(const char *at, int64_t *ns) {
    if (*at != '.' && *at != ',') return at;
    int64_t weight = NS_PER_SECOND;
    for (at++; is_digit(*at); at++) *ns += (*at - '0') * (weight /= 10);
    return at;
}

static const char *read_zone(const char *at, struct tm *fields) {
    at += strspn(at, " ");
    if (string_equals(at, "UTC") || string_equals(at, "GMT")) return at + strlen(at);
    return *at ? strptime(at, "%z", fields) : at;
}

static bool read_date(const char *text, const char *layout, int64_t *ns) {
    struct tm fields = {0};
    const char *at = strptime(text, layout, &fields);
    if (!at || (*at != ' ' && *at != 'T')) return false;
    at = strptime(at + 1, "%H:%M", &fields);
    if (at && *at == ':') at = strptime(at, ":%S", &fields);
    int64_t fraction = 0;
    if (at) at = read_zone(read_fraction(at, &fraction), &fields);
    if (!at || *at) return false;
    long offset = fields.tm_gmtoff;
    int day = fields.tm_mday;
    int64_t seconds = timegm(&fields) - offset;
    if (fields.tm_mday != day || fabs((double)seconds) * NS_PER_SECOND > MAX_TIME_NS) return false;
    *ns = seconds * NS_PER_SECOND + fraction;
    return true;
}

bool cell_time(CsvCell *cell, double unit_ns, int64_t *ns, Error *err) {
    static const char *const layouts[] = {"%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y",
                                          "%d-%b-%Y"};
    const char *text = json_string_value(cell->value);
    if (text && strchr(text, ':')) {
        for (size_t i = 0; i < COUNT_OF(layouts); i++) {
            if (read_date(text, layouts[i], ns)) return true;
        }
        // Such as 01/02/2024, whose day and month could be either way round.
        cell->ambiguous = true;
        return refuse(cell, "a time that starts with its year, such as 2023-11-16 18:15:46.68",
                      err);
    }
    double number = number_of(cell) * unit_ns;
    if (!(fabs(number) <= MAX_TIME_NS)) {
        return refuse(cell, "a date and time, or a number", err);
    }
    *ns = llround(number);
    return true;
}
