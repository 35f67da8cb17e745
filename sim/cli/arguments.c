#include "base/words.h"
#include "sim/cli/command.h"
#include "sim/experiment/run_settings.h"

#include <string.h>

// `name` is "" for a short flag, and `letter` 0 for a long one.
static const Flag *find_flag(const Command *command, const char *name, char letter) {
    for (size_t i = 0; i < command->flag_count; i++) {
        const Flag *flag = &command->flags[i];
        if (letter ? flag->letter == letter : string_equals(flag->name, name)) return flag;
    }
    return NULL;
}

static bool refuse_flag(const Command *command, const char *word, const char *name, Error *err) {
    Error unused;
    const Setting *setting =
        find_flag(command, "set", 0) ? setting_find(&run_settings, name, &unused) : NULL;
    if (setting) {
        return error_input(err, "unknown option '%s'; give a setting as --set %s=VALUE", word,
                           setting->name);
    }
    Nearest nearest = {.word = name};
    for (size_t i = 0; i < command->flag_count; i++) {
        nearest_offer(&nearest, command->flags[i].name);
    }
    error_set(err, ERROR_INPUT, "unknown option '%s'", word);
    nearest_suggest(&nearest, "--", err);
    return false;
}

// Reads --name, --name=value, -n or -nvalue. `attached` is NULL where the word holds no value.
static const Flag *read_flag(const Command *command, const char *word, const char **attached,
                             Error *err) {
    bool is_long = word[1] == '-';
    const char *start = word + 1 + is_long;
    int length = (int)strcspn(start, "=");
    char *name = string_format("%.*s", length, start);
    const Flag *flag = find_flag(command, name, is_long ? 0 : word[1]);
    if (!flag) refuse_flag(command, word, name, err);
    free(name);
    if (is_long) {
        *attached = start[length] ? start + length + 1 : NULL;
    } else {
        *attached = word[2] ? word + 2 : NULL;
    }
    return flag;
}

// Moves `index` past the flag's value, if that is a word of its own.
static bool take_flag(Arguments *arguments, Words words, size_t *index, Error *err) {
    const Command *command = arguments->command;
    const char *value = NULL;
    const Flag *flag = read_flag(command, words.items[*index], &value, err);
    if (!flag) return false;
    if (!flag->value && value) return error_input(err, "--%s takes no value", flag->name);
    if (flag->value && !value) {
        if (*index + 1 == words.count || string_starts_with(words.items[*index + 1], "--")) {
            return error_input(err, "--%s needs a value: %s", flag->name, flag->value);
        }
        value = words.items[++*index];
    }
    Words *values = &arguments->values[flag - command->flags];
    if (values->count && flag->value && !flag->repeatable) {
        return error_input(err, "--%s is given twice", flag->name);
    }
    if (!values->items) values->items = NEW(const char *, words.count);
    values->items[values->count++] = value ? value : "";
    return true;
}

static bool check_complete(const Arguments *arguments, Error *err) {
    const Command *command = arguments->command;
    Words operands = arguments->operands;
    if (operands.count < (size_t)command->min_operands) {
        return error_input(err, "%s needs %s", command->name, command->operands);
    }
    if (operands.count > (size_t)command->max_operands) {
        const char *extra = operands.items[command->max_operands];
        bool meant_set = strchr(extra, '=') && find_flag(command, "set", 0);
        return error_input(err, "unexpected argument '%s'%s", extra,
                           meant_set ? "; put --set before it" : "");
    }
    for (size_t i = 0; i < command->flag_count; i++) {
        const Flag *flag = &command->flags[i];
        if (flag->required && !arguments->values[i].count) {
            return error_input(err, "%s needs --%s %s", command->name, flag->name, flag->value);
        }
    }
    return true;
}

bool arguments_parse(Arguments *arguments, const Command *command, Words words, Error *err) {
    *arguments = (Arguments){.command = command,
                             .operands.items = NEW(const char *, words.count + 1),
                             .values = NEW(Words, command->flag_count + 1)};
    bool flags_ended = false;
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (flags_ended || word[0] != '-' || !word[1]) {
            arguments->operands.items[arguments->operands.count++] = word;
        } else if (string_equals(word, "--")) {
            flags_ended = true;
        } else if (string_equals(word, "--help") || string_equals(word, "-h")) {
            arguments->help = true;
            return true;
        } else if (!take_flag(arguments, words, &i, err)) {
            return false;
        }
    }
    return check_complete(arguments, err);
}

void arguments_free(Arguments *arguments) {
    for (size_t i = 0; arguments->values && i < arguments->command->flag_count; i++) {
        free(arguments->values[i].items);
    }
    free(arguments->values);
    free(arguments->operands.items);
    *arguments = (Arguments){0};
}

Words flag_words(const Arguments *arguments, const char *name) {
    const Flag *flag = find_flag(arguments->command, name, 0);
    return flag ? arguments->values[flag - arguments->command->flags] : (Words){0};
}

bool flag_given(const Arguments *arguments, const char *name) {
    return flag_words(arguments, name).count > 0;
}

const char *flag_text(const Arguments *arguments, const char *name, const char *fallback) {
    Words values = flag_words(arguments, name);
    return values.count ? values.items[values.count - 1] : fallback;
}

bool flag_int(const Arguments *arguments, const char *name, int min, int max, int *value,
              Error *err) {
    const char *word = flag_text(arguments, name, NULL);
    int64_t number = *value;
    if (word && !parse_int(word, min, max, &number, err)) return error_prefix(err, "--%s", name);
    *value = (int)number;
    return true;
}

bool flag_real(const Arguments *arguments, const char *name, double min, double max, double *value,
               Error *err) {
    const char *word = flag_text(arguments, name, NULL);
    return !word || parse_real(word, min, max, value, err) || error_prefix(err, "--%s", name);
}
