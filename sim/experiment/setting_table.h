// A setting is one row of a table. Parsing, --help, stored attributes and keys come from the rows.
// A value is kept as JSON, a number or canonical text, and a point is an object of values by name.
#pragma once

#include "base/json.h"
#include "base/text.h"

// With the C type of the field.
typedef enum {
    SETTING_INT,     // int
    SETTING_SEED,    // uint64_t
    SETTING_REAL,    // double
    SETTING_SWITCH,  // bool; "on" or "off"
    SETTING_CHOICE,  // an enum, the index of the choice
    SETTING_CHOICES, // uint32_t, a bit for each choice; names joined by '+'
    SETTING_RATES,   // Rates
    SETTING_RANGES,  // BatchRanges
    SETTING_NUMBERS, // Numbers, from min to max
    SETTING_TEXT,    // const char *
    SETTING_INPUT,   // const char *, the absolute path of something that must exist
    SETTING_OUTPUT,  // const char *, an absolute path, taken from the working directory
} SettingType;

// A setting that affects nothing is no part of a run's keys. One that affects only the advice drawn
// from a run is part of its id, but not of its pairing key.
enum { AFFECTS_COUNTS = 1, AFFECTS_TIME = 2, AFFECTS_BOTH = 3, AFFECTS_ADVICE = 4 };

typedef struct {
    const char *text;                  // for --help: "drafter = ngram"
    bool (*holds)(const void *fields); // given the table's struct
} Applicability;

typedef struct {
    const char *name;
    SettingType type;
    size_t offset;
    const char *default_text; // goes through the same parser and limits as a user's value
    const char *unset_word;   // optional: a word for "no value", which is -1, NAN, NULL or empty
    double min, max;
    const char *(*choice)(int index); // NULL after the last
    // Optional, for an input: finds it, as model_locate does.
    char *(*locate)(const char *name, const char *base_folder, Error *err);
    const Applicability *applies; // NULL: always
    unsigned affects;
    bool costly; // a change reloads something, so a sweep changes it as seldom as it can
    const char *help;
} Setting;

// Defines a Setting's `choice` from a NAMED() for each value of an enum. It is a switch, so a value
// that was given no name does not compile.
// clang-format off
#define NAMED(value, name) case value: return name;
#define CHOICE_NAMES(function, Enum, names) \
    const char *function(int index) { \
        _Pragma("GCC diagnostic error \"-Wswitch\"") \
        switch ((Enum)index) { names } \
        return NULL; \
    }
// clang-format on

typedef struct {
    const Setting *rows;
    size_t count;
    size_t struct_size;
} SettingTable;

// NULL, and a suggestion in `err`, for an unknown name.
const Setting *setting_find(const SettingTable *table, const char *name, Error *err);
// A new value, or NULL. A relative input is taken from `base_folder`.
json_t *setting_parse(const Setting *setting, const char *word, const char *base_folder,
                      Error *err);
json_t *setting_default(const Setting *setting);
// The word that parses to this value.
void value_append(Text *out, const json_t *value);
// What the setting takes, when it applies and its default, as one sentence.
void setting_describe(const Setting *setting, Text *out);

// Fills the table's struct from a point that has every setting. Strings stay the point's.
void settings_fill(const SettingTable *table, const json_t *point, void *fields);
