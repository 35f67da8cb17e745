#include "analysis/observed/reports/entry.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define DIGITS "0123456789"
enum { MAX_WORD_BYTES = 1024 };

static bool is_word(char letter) {
    return isalnum((unsigned char)letter) || letter == '_';
}

static json_t *read_number(const char **text, double *unit) {
    if (!isdigit((unsigned char)**text)) return NULL;
    char *end = NULL;
    const char *point = *text + strspn(*text, DIGITS);
    *unit = pow(10, *point == '.' ? -(double)strspn(point + 1, DIGITS) : 0);
    double value = strtod(*text, &end);
    *text = end;
    return json_real(value); // NULL for an overflow
}

// "0.7, 0.5", bare or in brackets.
static json_t *read_list(const char **text, double *unit) {
    bool bracketed = **text == '[' || **text == '(';
    json_t *list = json_array(), *number = NULL;
    for (*text += bracketed; (number = read_number(text, unit)); *text += strspn(*text, ", ")) {
        json_array_append_new(list, number);
    }
    if (bracketed ? **text == ']' || **text == ')' : json_array_size(list) > 0) return list;
    json_decref(list);
    return NULL;
}

static json_t *read_word(const char **text) {
    bool quoted = **text == '\'' || **text == '"';
    const char quote[] = {**text, '\0'}, *start = *text + quoted;
    size_t length = strcspn(start, quoted ? quote : **text == '[' ? "'\"=" : " \t,|)}");
    *text = start + length;
    return length ? json_stringn(start, length < MAX_WORD_BYTES ? length : MAX_WORD_BYTES) : NULL;
}

// Where the value starts, if the label stands at `at`; else NULL.
static const char *value_start(const char *line, const char *at, const char *label) {
    bool is_flag = at - line >= 2 && at[-1] == '-' && at[-2] == '-';
    if (is_word(*label) && at > line && !is_flag && (is_word(at[-1]) || at[-1] == '-')) return NULL;
    for (; *label; label++, at++) {
        if (*at != *label && !(is_flag && *at == '-' && *label == '_')) return NULL;
    }
    if (is_word(at[-1])) {
        if (is_word(*at) || *at == '-') return NULL;
        at += strspn(at, "'\" \t");
        if (*at != ':' && *at != '=' && !is_flag) return NULL;
        at += *at == ':' || *at == '=';
    }
    return at + strspn(at, " \t");
}

static void find_in_line(const char *line, Wanted wanted, Labelled *found) {
    for (const char *at = line; !found->value && (at = strchr(at, *found->label)); at++) {
        const char *text = value_start(line, at, found->label);
        if (!text) continue;
        found->value = wanted == WANT_NUMBER ? read_number(&text, &found->unit)
                       : wanted == WANT_LIST ? read_list(&text, &found->unit)
                                             : read_word(&text);
        found->after = text;
        if (text > at) at = text - 1; // what was read once is not read again
    }
}

static json_t *find_in_record(const json_t *fields, char *label) {
    char *dot = strchr(label, '.');
    if (!dot) return json_object_get(fields, label);
    *dot = '\0';
    json_t *value = json_object_get(json_object_get(fields, label), dot + 1);
    *dot = '.';
    return json_is_null(value) ? NULL : value;
}

// Copies the first of "a|b", and returns the rest.
static const char *take_alternative(const char *list, char *first, size_t size) {
    size_t length = strcspn(list, "|"), kept = length < size ? length : size - 1;
    memcpy(first, list, kept);
    first[kept] = '\0';
    return list + length + (list[length] == '|');
}

Labelled entry_find(const Entry *entry, const char *labels, Wanted wanted) {
    Labelled found = {0};
    while (labels && *labels && !found.value) {
        labels = take_alternative(labels, found.label, sizeof found.label);
        if (entry->text) {
            find_in_line(entry->text, wanted, &found);
        } else {
            found.value = json_incref(find_in_record(entry->fields, found.label));
        }
    }
    return found;
}

char *entry_word(const Entry *entry, const char *labels) {
    json_t *value = entry_find(entry, labels, WANT_WORD).value;
    char *word = json_is_string(value) ? string_copy(json_string_value(value))
                 : value               ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT)
                                       : NULL;
    json_decref(value);
    return word;
}

const char *entry_phrase(const Entry *entry, const char *phrases) {
    const char *found = NULL;
    for (char phrase[64]; entry->text && *phrases && !found;) {
        phrases = take_alternative(phrases, phrase, sizeof phrase);
        found = strstr(entry->text, phrase);
    }
    return found;
}
