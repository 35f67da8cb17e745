#include "analysis/report/filter.h"

#include "analysis/stats/metrics.h"
#include "base/io/sheet.h"
#include "base/words.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { MAX_LISTED_VALUES = 16 };

typedef enum { IS_NOT, AT_MOST, AT_LEAST, IS_EXACTLY, IS, BELOW, ABOVE } Operator;

// Longer spellings come first.
static const char *const operator_spellings[] = {
    [IS_NOT] = "!=", [AT_MOST] = "<=", [AT_LEAST] = ">=", [IS_EXACTLY] = "==",
    [IS] = "=",      [BELOW] = "<",    [ABOVE] = ">"};

struct Condition {
    char *key;
    Operator relation;
    json_t *values; // of text
};

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t\n");
}

static size_t key_length(const char *at) {
    size_t length = 0;
    while (isalnum((unsigned char)at[length]) || at[length] == '_') length++;
    return length;
}

// Where `at` starts with a key and an operator, the text after them; else NULL.
static const char *after_operator(const char *at, Operator *relation) {
    if (key_length(at) == 0) return NULL;
    at = skip_spaces(at + key_length(at));
    for (size_t i = 0; i < COUNT_OF(operator_spellings); i++) {
        if (!string_starts_with(at, operator_spellings[i])) continue;
        *relation = (Operator)i;
        return skip_spaces(at + strlen(operator_spellings[i]));
    }
    return NULL;
}

// Where `at` is a separator (a comma, spaces or "and") before another condition, that condition.
static const char *next_condition(const char *at) {
    const char *next = skip_spaces(at);
    if (*next == ',') next = skip_spaces(next + 1);
    if (next == at) return NULL;
    if (strncasecmp(next, "and ", strlen("and ")) == 0) next = skip_spaces(next + strlen("and "));
    Operator unused;
    return after_operator(next, &unused) ? next : NULL;
}

// Appends one value, quoted or not, and returns the text after it; NULL if there is none.
static const char *read_value(const char *at, json_t *values) {
    bool quoted = *at == '"' || *at == '\'';
    const char *start = at + quoted, *end = quoted ? strchr(start, *at) : start;
    while (!quoted && *end && *end != ',' && !next_condition(end)) end++;
    while (!quoted && end > start && isspace((unsigned char)end[-1])) end--;
    if (!end || (!quoted && end == start)) return NULL;
    json_array_append_new(values, json_stringn_nocheck(start, (size_t)(end - start)));
    return end + quoted;
}

static bool is_ordering(Operator relation) {
    return relation != IS && relation != IS_EXACTLY && relation != IS_NOT;
}

static bool check_ordering(const Condition *condition, Error *err) {
    double unused;
    if (!is_ordering(condition->relation)) return true;
    if (json_array_size(condition->values) > 1) {
        return error_input(err, "%s takes one number", operator_spellings[condition->relation]);
    }
    return parse_real(json_string_value(json_array_get(condition->values, 0)), -INFINITY, INFINITY,
                      &unused, err);
}

// Moves `*text` to the next condition, or to NULL after the last.
static bool read_condition(Filter *filter, const char **text, Error *err) {
    Operator relation;
    const char *at = after_operator(*text, &relation);
    if (!at)
        return error_input(err, "expected a condition such as padding=padded or batch_size>=8");
    filter->conditions =
        grow(filter->conditions, &filter->capacity, filter->count + 1, sizeof(Condition));
    Condition *condition = &filter->conditions[filter->count++];
    *condition = (Condition){.key = string_format("%.*s", (int)key_length(*text), *text),
                             .relation = relation,
                             .values = json_array()};
    for (char *letter = condition->key; *letter; letter++) *letter = (char)tolower(*letter);
    while (true) {
        at = read_value(at, condition->values);
        if (!at) return error_input(err, "%s lacks a value or a closing quote", condition->key);
        *text = next_condition(at);
        at = skip_spaces(at);
        if (*text || !*at) return check_ordering(condition, err);
        if (*at != ',')
            return error_input(err, "unexpected text after the value of %s", condition->key);
        at = skip_spaces(at + 1);
    }
}

bool filter_add(Filter *filter, const char *text, Error *err) {
    for (const char *at = skip_spaces(text); at;) {
        if (!read_condition(filter, &at, err)) return error_prefix(err, "'%.200s'", text);
    }
    return true;
}

static double number_or_nan(const char *text) {
    double number = NAN;
    Error unused;
    return parse_real(text, -INFINITY, INFINITY, &number, &unused) ? number : NAN;
}

static bool number_matches(double number, const char *wanted) {
    const char *dots = strstr(wanted, "..");
    if (!dots) return number == number_or_nan(wanted);
    char *low = string_format("%.*s", (int)(dots - wanted), wanted);
    bool inside = number >= number_or_nan(low) && number <= number_or_nan(dots + strlen(".."));
    free(low);
    return inside;
}

static bool scalar_matches(const json_t *value, const char *wanted) {
    if (json_is_number(value)) return number_matches(json_number_value(value), wanted);
    Text text = {0};
    value_write(&text, value);
    const char *whole = text_string(&text),
               *end = whole + text.length - min_int((int)strlen(wanted), (int)text.length);
    // A path also goes by its last parts.
    bool same =
        (end == whole || (whole[0] == '/' && end[-1] == '/')) && strcasecmp(end, wanted) == 0;
    text_free(&text);
    return same;
}

// A list, such as `labels`, matches by any of its items.
static bool value_matches(const json_t *value, const char *wanted) {
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (scalar_matches(json_array_get(value, i), wanted)) return true;
    }
    return scalar_matches(value, wanted);
}

static bool condition_holds(const Condition *condition, const json_t *value) {
    if (!value) return false;
    if (is_ordering(condition->relation)) {
        double number = json_is_number(value) ? json_number_value(value) : NAN;
        double limit = number_or_nan(json_string_value(json_array_get(condition->values, 0)));
        if (number == limit)
            return condition->relation == AT_MOST || condition->relation == AT_LEAST;
        bool wants_less = condition->relation == AT_MOST || condition->relation == BELOW;
        return wants_less ? number < limit : number > limit;
    }
    bool found = false;
    for (size_t i = 0; i < json_array_size(condition->values); i++) {
        found |= value_matches(value, json_string_value(json_array_get(condition->values, i)));
    }
    return found != (condition->relation == IS_NOT);
}

bool filter_accepts_but_for(const Filter *filter, const json_t *row, const json_t *waived) {
    for (size_t i = 0; i < filter->count; i++) {
        const Condition *condition = &filter->conditions[i];
        if (json_object_get(waived, condition->key)) continue;
        if (!condition_holds(condition, json_object_get(row, condition->key))) return false;
    }
    return true;
}

bool filter_accepts(const Filter *filter, const json_t *row) {
    return filter_accepts_but_for(filter, row, NULL);
}

const char *filter_key(const Filter *filter, size_t index) {
    return filter->conditions[index].key;
}

bool field_check_name(const char *name, const json_t *rows, Error *err) {
    if (metric_find(name)) return true;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (json_object_get(json_array_get(rows, i), name)) return true;
    }
    Nearest nearest = {.word = name};
    const char *key;
    json_t *unused;
    json_object_foreach(json_array_get(rows, 0), key, unused) nearest_offer(&nearest, key);
    for (size_t i = 0; metric_at(i); i++) nearest_offer(&nearest, metric_at(i)->name);
    error_set(err, ERROR_INPUT, "no setting or figure is called '%.80s'", name);
    nearest_suggest(&nearest, "", err);
    return false;
}

// Refuses a key that is no figure and that none of `rows` has, and suggests the nearest.
static bool filter_check_keys(const Filter *filter, const json_t *rows, Error *err) {
    for (size_t i = 0; i < filter->count; i++) {
        if (!field_check_name(filter_key(filter, i), rows, err)) return false;
    }
    return true;
}

void filter_free(Filter *filter) {
    for (size_t i = 0; i < filter->count; i++) {
        free(filter->conditions[i].key);
        json_decref(filter->conditions[i].values);
    }
    free(filter->conditions);
    *filter = (Filter){0};
}

json_t *results_rows(const Results *results) {
    json_t *rows = json_array();
    for (size_t i = 0; i < results->count; i++) json_array_append(rows, results->items[i].row);
    return rows;
}

Results results_matching(const Results *results, const Filter *filter) {
    Results view = {0};
    for (size_t i = 0; i < results->count; i++) {
        if (filter_accepts(filter, results->items[i].row)) view_add(&view, &results->items[i]);
    }
    return view;
}

bool results_check_filter(const Results *results, const Filter *filter, Error *err) {
    json_t *rows = results_rows(results);
    bool known = filter_check_keys(filter, rows, err);
    json_decref(rows);
    return known;
}

// The values that the runs have for a key whose condition none of them meets.
static void explain_no_match(const Results *results, const Filter *filter, Error *err) {
    for (size_t i = 0; i < filter->count; i++) {
        const Condition *condition = &filter->conditions[i];
        json_t *values = json_object(), *unused;
        Text text = {0};
        bool met = false;
        for (size_t j = 0; j < results->count; j++) {
            const json_t *value = json_object_get(results->items[j].row, condition->key);
            met |= condition_holds(condition, value);
            text_clear(&text);
            value_write(&text, value);
            if (text.length) json_put_bool(values, text_string(&text), true);
        }
        const char *name;
        text_clear(&text);
        json_object_foreach(values, name, unused) {
            text_printf(&text, "%s%s", text.length ? ", " : "", name);
        }
        if (!met && text.length && json_object_size(values) <= MAX_LISTED_VALUES) {
            error_set(err, err->kind, "%s; %s is %s", err->message, condition->key, text.data);
        }
        text_free(&text);
        json_decref(values);
    }
}

static bool check_any_match(const Results *results, const Filter *filter, Error *err) {
    for (size_t i = 0; i < results->count; i++) {
        if (filter_accepts(filter, results->items[i].row)) return true;
    }
    error_set(err, ERROR_INPUT, "none of the %zu runs meets the conditions", results->count);
    explain_no_match(results, filter, err);
    return false;
}

bool results_filter(Results *results, const Filter *filter, Error *err) {
    if (filter->count == 0) return true;
    if (!results_check_filter(results, filter, err) || !check_any_match(results, filter, err))
        return false;
    size_t before = results->count;
    results->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (filter_accepts(filter, results->items[i].row)) {
            results->items[results->count++] = results->items[i];
        } else {
            result_free(&results->items[i]);
        }
    }
    return true;
}
