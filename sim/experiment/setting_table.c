#include "sim/experiment/setting_table.h"

#include "base/file.h"
#include "sim/experiment/batch_ranges.h"
#include "sim/experiment/guess.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

const Setting *setting_find(const SettingTable *table, const char *name, Error *err) {
    for (size_t i = 0; i < table->count; i++) {
        if (word_is(name, table->rows[i].name)) return &table->rows[i];
    }
    Nearest nearest = {.word = name};
    for (size_t i = 0; i < table->count; i++) guess_offer(&nearest, table->rows[i].name);
    error_set(err, ERROR_INPUT, "unknown setting '%.80s'", name);
    nearest_suggest(&nearest, "", err);
    return NULL;
}

// The shortest digits that read back as the same number.
void value_append(Text *out, const json_t *value) {
    if (json_is_integer(value)) text_printf(out, "%lld", (long long)json_integer_value(value));
    if (json_is_real(value)) text_append_real(out, json_real_value(value));
    if (json_is_string(value)) text_append(out, json_string_value(value));
}

static void append_choices(const Setting *setting, uint32_t chosen, const char *joint, Text *out) {
    size_t start = out->length;
    for (int i = 0; setting->choice(i); i++) {
        if (!(chosen >> i & 1)) continue;
        text_printf(out, "%s%s", out->length > start ? joint : "", setting->choice(i));
    }
}

static bool read_choice(const Setting *setting, const char *word, int *index, Error *err) {
    Nearest nearest = {.word = word};
    for (*index = 0; setting->choice(*index); ++*index) {
        if (word_is(word, setting->choice(*index))) return true;
        guess_offer(&nearest, setting->choice(*index));
    }
    Text names = {0};
    append_choices(setting, UINT32_MAX, ", ", &names);
    error_set(err, ERROR_INPUT, "'%.80s' is not one of %s", word, text_string(&names));
    text_free(&names);
    nearest_suggest(&nearest, "", err);
    return false;
}

static bool read_choices(const Setting *setting, const char *word, uint32_t *chosen, Error *err) {
    char *copy = string_copy(word), *rest = NULL;
    bool ok = true;
    *chosen = 0;
    for (char *name = strtok_r(copy, "+ \t", &rest); ok && name;
         name = strtok_r(NULL, "+ \t", &rest)) {
        int index = 0;
        ok = read_choice(setting, name, &index, err);
        if (ok) *chosen |= 1U << index;
    }
    free(copy);
    return ok && (*chosen || error_input(err, "'%.80s' names nothing", word));
}

static bool read_rates(const char *word, Rates *rates, Error *err) {
    static const char separators[] = ",+[] \t\n";
    char *copy = string_copy(word), *rest = NULL;
    bool ok = true;
    *rates = (Rates){0};
    for (char *part = strtok_r(copy, separators, &rest); ok && part;
         part = strtok_r(NULL, separators, &rest)) {
        double rate = 0;
        if (!parse_real(part, 0, 1, &rate, err)) {
            ok = false;
        } else if (rates->count == MAX_DRAFT_LENGTH) {
            ok = error_input(err, "more than %d rates", MAX_DRAFT_LENGTH);
        } else if (rates->count && rate > rates->values[rates->count - 1]) {
            ok = error_input(err,
                             "%s is above the rate before it; each is the share of all rounds "
                             "that accept that draft, as vLLM logs it, so they cannot rise",
                             part);
        } else {
            rates->values[rates->count++] = rate;
        }
    }
    free(copy);
    return ok && (rates->count || error_input(err, "'%.80s' holds no rate", word));
}

static bool read_numbers(const Setting *setting, const char *word, Numbers *numbers, Error *err) {
    static const char separators[] = ",+[] \t\n";
    char *copy = string_copy(word), *rest = NULL;
    bool ok = true;
    *numbers = (Numbers){0};
    for (char *part = strtok_r(copy, separators, &rest); ok && part;
         part = strtok_r(NULL, separators, &rest)) {
        int64_t number = 0;
        ok =
            parse_int(part, (int64_t)setting->min, (int64_t)setting->max, &number, err) &&
            (numbers->count < MAX_NUMBERS || error_input(err, "more than %d numbers", MAX_NUMBERS));
        if (ok) numbers->values[numbers->count++] = (int)number;
    }
    free(copy);
    return ok && (numbers->count || error_input(err, "'%.80s' holds no number", word));
}

static bool canonical_switch(const char *word, Text *out, Error *err) {
    static const char *const words[] = {"on", "off", "true", "false", "yes", "no", "1", "0"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!word_is(word, words[i])) continue;
        text_append(out, words[i % 2]);
        return true;
    }
    return error_input(err, "'%.80s' is neither on nor off", word);
}

// Links are followed up to the last folder that exists, so that a file keeps its name.
static void append_absolute(const char *path, Text *out) {
    char real[PATH_MAX];
    if (folder_exists(path) && realpath(path, real)) {
        text_append(out, real);
        return;
    }
    char *folder = path_folder(path);
    if (string_equals(folder, path)) { // the working directory is gone
        text_append(out, path);
    } else {
        append_absolute(folder, out);
        const char *name = path + strlen(path);
        while (name > path && name[-1] == '/') name--;
        while (name > path && name[-1] != '/') name--;
        bool at_root = string_ends_with(text_string(out), "/");
        text_printf(out, "%s%.*s", at_root ? "" : "/", (int)strcspn(name, "/"), name);
    }
    free(folder);
}

static bool canonical_path(const Setting *setting, const char *word, const char *base_folder,
                           Text *out, Error *err) {
    if (strlen(word) >= PATH_MAX) return error_input(err, "the path is too long");
    bool is_input = setting->type == SETTING_INPUT;
    if (is_input && !setting->locate && string_equals(word, "-")) word = "/dev/stdin";
    char *path = setting->locate ? setting->locate(word, base_folder, err)
                                 : path_resolve(is_input ? base_folder : ".", word);
    if (!path) return false;
    bool ok =
        !is_input || access(path, R_OK) == 0 || error_input(err, "%s: %s", path, strerror(errno));
    if (ok) append_absolute(path, out);
    free(path);
    return ok;
}

static bool canonical_text(const Setting *setting, const char *word, const char *base_folder,
                           Text *out, Error *err) {
    int index = 0;
    uint32_t chosen = 0;
    Rates rates;
    Numbers numbers;
    BatchRanges ranges;
    switch (setting->type) {
    case SETTING_SWITCH: return canonical_switch(word, out, err);
    case SETTING_CHOICE:
        if (!read_choice(setting, word, &index, err)) return false;
        text_append(out, setting->choice(index));
        return true;
    case SETTING_CHOICES:
        if (!read_choices(setting, word, &chosen, err)) return false;
        append_choices(setting, chosen, "+", out);
        return true;
    case SETTING_NUMBERS:
        if (!read_numbers(setting, word, &numbers, err)) return false;
        text_append(out, numbers_text(&numbers).text);
        return true;
    case SETTING_RATES:
        if (!read_rates(word, &rates, err)) return false;
        for (int i = 0; i < rates.count; i++) {
            if (i) text_append(out, " ");
            text_append_real(out, rates.values[i]);
        }
        return true;
    case SETTING_RANGES:
        if (!batch_ranges_parse(word, &ranges, err)) return false;
        batch_ranges_append(&ranges, out);
        return true;
    case SETTING_INPUT:
    case SETTING_OUTPUT: return canonical_path(setting, word, base_folder, out, err);
    default: text_append(out, word); return true;
    }
}

json_t *setting_parse(const Setting *setting, const char *word, const char *base_folder,
                      Error *err) {
    if (!word[0]) {
        error_set(err, ERROR_INPUT, "the value is missing");
        return NULL;
    }
    if (setting->unset_word && word_is(word, setting->unset_word)) {
        return json_string(setting->unset_word);
    }
    if (setting->type == SETTING_INT || setting->type == SETTING_SEED) {
        int64_t number = 0;
        bool ok = parse_int(word, (int64_t)setting->min, (int64_t)setting->max, &number, err);
        return ok ? json_integer(number) : NULL;
    }
    if (setting->type == SETTING_REAL) {
        double number = 0;
        bool ok = parse_real(word, setting->min, setting->max, &number, err);
        return ok ? json_real(number) : NULL;
    }
    Text text = {0};
    json_t *value = NULL;
    if (canonical_text(setting, word, base_folder, &text, err)) {
        value = json_string(text_string(&text));
        if (!value) error_set(err, ERROR_INPUT, "the value is not UTF-8");
    }
    text_free(&text);
    return value;
}

json_t *setting_default(const Setting *setting) {
    Error unused; // a test parses every default
    return setting_parse(setting, setting->default_text, ".", &unused);
}

void setting_describe(const Setting *setting, Text *out) {
    text_append(out, setting->help);
    if (setting->type == SETTING_CHOICE) {
        text_append(out, ": ");
        append_choices(setting, UINT32_MAX, ", ", out);
    }
    if (setting->applies) text_printf(out, "; needs %s", setting->applies->text);
    text_printf(out, " [%s", setting->default_text);
    if (setting->max > setting->min)
        text_printf(out, "; %.16g to %.16g", setting->min, setting->max);
    text_append(out, "]");
}

static void fill_field(const Setting *setting, const json_t *value, void *field) {
    const char *word = json_string_value(value);
    bool unset = word && string_equals(word, setting->unset_word);
    Error unused; // the value was checked when it was parsed
    switch (setting->type) {
    case SETTING_INT: *(int *)field = unset ? -1 : (int)json_integer_value(value); break;
    case SETTING_SEED: *(uint64_t *)field = (uint64_t)json_integer_value(value); break;
    case SETTING_REAL: *(double *)field = unset ? NAN : json_number_value(value); break;
    case SETTING_SWITCH: *(bool *)field = string_equals(word, "on"); break;
    case SETTING_CHOICE:
        if (word) read_choice(setting, word, field, &unused);
        break;
    case SETTING_CHOICES:
        if (word && !unset) read_choices(setting, word, field, &unused);
        break;
    case SETTING_NUMBERS:
        if (word && !unset) read_numbers(setting, word, field, &unused);
        break;
    case SETTING_RATES:
        if (word && !unset) read_rates(word, field, &unused);
        break;
    case SETTING_RANGES:
        if (word && !unset) batch_ranges_parse(word, field, &unused);
        break;
    default: *(const char **)field = unset ? NULL : word;
    }
}

void settings_fill(const SettingTable *table, const json_t *point, void *fields) {
    memset(fields, 0, table->struct_size);
    for (size_t i = 0; i < table->count; i++) {
        const Setting *setting = &table->rows[i];
        fill_field(setting, json_object_get(point, setting->name),
                   (char *)fields + setting->offset);
    }
}
