#include "sim/experiment/values.h"

#include "base/words.h"
#include "sim/experiment/ini.h"
#include "sim/experiment/sweep.h"

#include <string.h>

typedef struct {
    const Setting *setting;
    const char *base_folder;
    json_t *values, *seen; // `seen` has the text of each value as a key
} ValueList;

static bool may_hold_commas(const Setting *setting) {
    return setting->type == SETTING_RATES || setting->type == SETTING_NUMBERS ||
           setting->type == SETTING_RANGES || setting->type == SETTING_INPUT ||
           setting->type == SETTING_OUTPUT;
}

// Takes over `value`, which is NULL after an error.
static bool add_value(ValueList *list, json_t *value, Error *err) {
    if (!value) return false;
    Text word = {0};
    value_append(&word, value);
    if (!json_object_get(list->seen, text_string(&word))) {
        json_object_set_new(list->seen, text_string(&word), json_true());
        json_array_append(list->values, value);
    }
    text_free(&word);
    json_decref(value);
    return json_array_size(list->values) <= MAX_SWEEP_RUNS ||
           error_input(err, "more values than the limit of %d runs in a sweep", MAX_SWEEP_RUNS);
}

static bool read_range_end(const Setting *setting, const char *text, size_t length, int64_t *end,
                           Error *err) {
    char *word = ini_unquote(text, length);
    bool ok = parse_int(word, (int64_t)setting->min, (int64_t)setting->max, end, err);
    free(word);
    return ok;
}

static bool add_range(ValueList *list, const char *word, const char *dots, size_t *budget,
                      Error *err) {
    int64_t first = 0, last = 0;
    if (!read_range_end(list->setting, word, (size_t)(dots - word), &first, err) ||
        !read_range_end(list->setting, dots + 2, strlen(dots + 2), &last, err)) {
        return false;
    }
    if (last < first) return error_input(err, "the range %.80s must ascend", word);
    if ((size_t)(last - first) >= *budget) {
        return error_input(err, "%.80s goes past the limit of %d runs in a sweep", word,
                           MAX_SWEEP_RUNS);
    }
    *budget -= (size_t)(last - first) + 1;
    for (int64_t number = first; number <= last; number++) {
        if (!add_value(list, json_integer(number), err)) return false;
    }
    return true;
}

static bool add_word(ValueList *list, const char *word, Error *err) {
    return add_value(list, setting_parse(list->setting, word, list->base_folder, err), err);
}

static bool suggest_range(const char *word, Error *err) {
    static const char digits[] = "0123456789";
    size_t first = strspn(word, digits);
    const char *rest = word + first + 1;
    if (!first || word[first] != '-' || !*rest || rest[strspn(rest, digits)]) return false;
    return error_input(err, "%s; a range is written %.*s..%s", err->message, (int)first, word,
                       rest);
}

// Items are parted by commas or line ends. The whole list may stand in brackets or, where no value
// can hold a comma, in quotes.
static bool add_items(ValueList *list, const char *text, Error *err) {
    const Setting *setting = list->setting;
    bool keeps_quotes = may_hold_commas(setting) || setting->type == SETTING_TEXT;
    bool has_ranges = setting->type == SETTING_INT || setting->type == SETTING_SEED;
    char *items = keeps_quotes ? string_copy(text) : ini_unquote(text, strlen(text)), *at = items;
    if (at[0] == '[' && string_ends_with(at, "]")) {
        at[strlen(at) - 1] = '\0';
        at++;
    }
    size_t range_budget = MAX_SWEEP_RUNS;
    bool ok = true;
    while (ok && *at) {
        size_t length = ini_span(at, ",\n");
        char *word = ini_unquote(at, length);
        const char *dots = has_ranges ? strstr(word, "..") : NULL;
        if (dots) {
            ok = add_range(list, word, dots, &range_budget, err);
        } else if (word[0]) {
            ok = add_word(list, word, err) || (has_ranges && suggest_range(word, err));
        }
        free(word);
        at += length + (at[length] != '\0');
    }
    free(items);
    return ok && (json_array_size(list->values) || error_input(err, "the value is missing"));
}

// A JSON array of strings, which any path can be written in. NULL for other text.
static json_t *parse_literals(const Setting *setting, const char *text) {
    if (!may_hold_commas(setting) && setting->type != SETTING_TEXT) return NULL;
    json_t *words = json_loads(text, 0, NULL);
    bool all_strings = json_array_size(words) > 0;
    for (size_t i = 0; i < json_array_size(words); i++)
        all_strings &= json_is_string(json_array_get(words, i));
    if (all_strings) return words;
    json_decref(words);
    return NULL;
}

// Takes over `words`.
static bool add_literals(ValueList *list, json_t *words, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(words); i++)
        ok = add_word(list, json_string_value(json_array_get(words, i)), err);
    json_decref(words);
    return ok;
}

static bool add_text(ValueList *list, const char *text, ValuesForm form, Error *err) {
    const Setting *setting = list->setting;
    if (form == VALUES_LITERAL) return add_word(list, text, err);
    json_t *literals = form == VALUES_COMMAND_LINE ? parse_literals(setting, text) : NULL;
    if (literals) return add_literals(list, literals, err);
    if (form != VALUES_LIST && may_hold_commas(setting)) {
        char *word = ini_unquote(text, strlen(text));
        bool ok = add_word(list, word, err);
        free(word);
        return ok;
    }
    if (!add_items(list, text, err)) return false;
    if (form != VALUES_ONE || json_array_size(list->values) == 1) return true;
    bool joins = setting->type == SETTING_CHOICES || setting->type == SETTING_TEXT;
    return error_input(err, "a list belongs under [sweep]%s",
                       joins ? "; to have them in one run, join them with +" : "");
}

json_t *values_parse(const Setting *setting, const char *text, ValuesForm form,
                     const char *base_folder, Error *err) {
    ValueList list = {setting, base_folder, .values = json_array(), .seen = json_object()};
    bool ok = add_text(&list, text, form, err) || error_prefix(err, "%s", setting->name);
    json_decref(list.seen);
    if (ok) return list.values;
    json_decref(list.values);
    return NULL;
}
