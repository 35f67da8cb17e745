// Typed access to one object of a config file. The first fault is kept, with the line of its key,
// and reads after it give harmless values. So a caller checks once, after a batch of reads.
#pragma once

#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"

typedef struct {
    const json_t *object;
    const char *path;
    const char *text, *start; // the file's text, and where the object begins in it
    Error *err;               // its kind is ERROR_NONE until a fault
} ConfigReader;

enum { MAX_CONFIG_BYTES = 4 << 20 };

// Its reader points into it, so it must not move.
typedef struct {
    ConfigReader reader; // of the whole file
    Digest digest;       // of the file's values, whatever their order and spacing
    char *path;
    json_t *root;
    Text text;
    Error fault;
} ConfigFile;

// `path` is a folder with a config.json, or a config file. Close it after a failure too.
bool config_file_open(ConfigFile *file, const char *path, Error *err);
bool config_file_check(const ConfigFile *file, Error *err); // reports its readers' first fault
void config_file_close(ConfigFile *file);

bool config_failed(const ConfigReader *reader);
// Reports "FILE:LINE: KEY " and then the rest.
void config_refuse(const ConfigReader *reader, const char *key, const char *format, ...)
    PRINTF_LIKE(3);

// NULL where the key is absent or null.
const json_t *config_value(const ConfigReader *reader, const char *key);
// The object under `key`, or one with no keys.
ConfigReader config_section(const ConfigReader *reader, const char *key);

int config_int(const ConfigReader *reader, const char *key, int low, int high);
// The fallbacks stand for a key that is absent or null.
int config_int_or(const ConfigReader *reader, const char *key, int fallback, int low, int high);
double config_real_or(const ConfigReader *reader, const char *key, double fallback, double low,
                      double high);
bool config_bool_or(const ConfigReader *reader, const char *key, bool fallback);
const char *config_text_or(const ConfigReader *reader, const char *key, const char *fallback);
// The value's index in `names`, which ends with NULL. The fallback is 0.
int config_choice(const ConfigReader *reader, const char *key, const char *const *names);
