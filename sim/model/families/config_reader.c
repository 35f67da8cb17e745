#include "sim/model/families/config_reader.h"

#include "base/file.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static Digest digest_values(json_t *root) {
    json_object_del(root, "_name_or_path");
    json_object_del(root, "transformers_version");
    char *canonical = json_dumps(root, JSON_COMPACT | JSON_SORT_KEYS);
    Digest digest = digest_of(canonical, canonical ? strlen(canonical) : 0);
    free(canonical);
    return digest;
}

bool config_file_open(ConfigFile *file, const char *path, Error *err) {
    *file = (ConfigFile){0};
    if (file_exists(path) &&
        (string_ends_with(path, ".safetensors") || string_ends_with(path, ".gguf"))) {
        return error_input(err, "%s: give a Hugging Face folder, with config.json and safetensors",
                           path);
    }
    file->path = folder_exists(path) ? path_join(path, "config.json") : string_copy(path);
    file->root = json_read_object(file->path, MAX_CONFIG_BYTES, err);
    if (!file->root || !file_read(file->path, MAX_CONFIG_BYTES, &file->text, err)) return false;
    file->digest = digest_values(file->root);
    file->reader = (ConfigReader){.object = file->root,
                                  .path = file->path,
                                  .text = file->text.data,
                                  .start = file->text.data,
                                  .err = &file->fault};
    return true;
}

bool config_file_check(const ConfigFile *file, Error *err) {
    if (config_failed(&file->reader)) *err = file->fault;
    return !config_failed(&file->reader);
}

void config_file_close(ConfigFile *file) {
    text_free(&file->text);
    json_decref(file->root);
    free(file->path);
    *file = (ConfigFile){0};
}

bool config_failed(const ConfigReader *reader) {
    return reader->err->kind != ERROR_NONE;
}

// Jansson keeps no positions, so this is the first mention of the key from the object's start on.
static const char *find_key(const ConfigReader *reader, const char *key) {
    char *quoted = string_format("\"%s\"", key);
    const char *found = strstr(reader->start, quoted);
    free(quoted);
    return found ? found : reader->start;
}

void config_refuse(const ConfigReader *reader, const char *key, const char *format, ...) {
    if (config_failed(reader)) return;
    int line = 1;
    const char *place = find_key(reader, key);
    for (const char *byte = reader->text; byte < place; byte++) line += *byte == '\n';
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(reader->err, ERROR_INPUT, "%s:%d: %s %s", reader->path, line, key, cause);
}

const json_t *config_value(const ConfigReader *reader, const char *key) {
    const json_t *value = json_object_get(reader->object, key);
    return json_is_null(value) ? NULL : value;
}

ConfigReader config_section(const ConfigReader *reader, const char *key) {
    ConfigReader section = *reader;
    section.object = config_value(reader, key);
    section.start = find_key(reader, key);
    if (section.object && !json_is_object(section.object)) {
        config_refuse(reader, key, "must be an object");
        section.object = NULL;
    }
    return section;
}

int config_int(const ConfigReader *reader, const char *key, int low, int high) {
    const json_t *value = config_value(reader, key);
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    if (number >= low && number <= high && number == floor(number)) return (int)number;
    config_refuse(reader, key, "%s a whole number from %d to %d",
                  value ? "must be" : "is missing; give", low, high);
    return low;
}

int config_int_or(const ConfigReader *reader, const char *key, int fallback, int low, int high) {
    return config_value(reader, key) ? config_int(reader, key, low, high) : fallback;
}

double config_real_or(const ConfigReader *reader, const char *key, double fallback, double low,
                      double high) {
    const json_t *value = config_value(reader, key);
    if (!value) return fallback;
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    if (number >= low && number <= high) return number;
    config_refuse(reader, key, "must be a number from %g to %g", low, high);
    return fallback;
}

bool config_bool_or(const ConfigReader *reader, const char *key, bool fallback) {
    const json_t *value = config_value(reader, key);
    if (json_is_boolean(value)) return json_is_true(value);
    if (value) config_refuse(reader, key, "must be true or false");
    return fallback;
}

const char *config_text_or(const ConfigReader *reader, const char *key, const char *fallback) {
    const json_t *value = config_value(reader, key);
    if (json_is_string(value)) return json_string_value(value);
    if (value) config_refuse(reader, key, "must be text");
    return fallback;
}

int config_choice(const ConfigReader *reader, const char *key, const char *const *names) {
    const char *value = config_text_or(reader, key, names[0]);
    for (int i = 0; names[i]; i++) {
        if (string_equals(value, names[i])) return i;
    }
    Text supported = {0};
    for (int i = 0; names[i]; i++) text_printf(&supported, "%s%s", i ? ", " : "", names[i]);
    config_refuse(reader, key, "\"%.60s\" is not supported (only %s)", value, supported.data);
    text_free(&supported);
    return 0;
}
