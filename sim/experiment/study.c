#include "sim/experiment/study.h"

#include "sim/experiment/build.h"

#include <string.h>
#include <unistd.h>

enum { ID_DIGITS = 16 };

void point_init(Point *point, json_t *settings) {
    *point = (Point){.settings = settings, .contents = json_object(), .provenance = json_object()};
}

void point_free(Point *point) {
    json_decref(point->settings);
    json_decref(point->contents);
    json_decref(point->provenance);
    *point = (Point){0};
}

static void *point_fields(const SettingTable *table, const Point *point) {
    void *fields = allocate(1, table->struct_size);
    settings_fill(table, point->settings, fields);
    return fields;
}

static bool is_used(const Setting *setting, const void *fields) {
    return setting->affects && (!setting->applies || setting->applies->holds(fields));
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

// "name=value", or NULL at the default: a setting added later then changes no older key.
static char *key_line(const Setting *setting, const Point *point) {
    const json_t *value = json_object_get(point->contents, setting->name);
    if (!value) value = json_object_get(point->settings, setting->name);
    json_t *default_value = setting_default(setting);
    bool is_default = json_equal(value, default_value);
    json_decref(default_value);
    if (is_default) return NULL;
    Text line = {0};
    text_printf(&line, "%s=", setting->name);
    value_append(&line, value);
    return text_take(&line);
}

static Digest shortened(Digest digest) {
    memset(digest.hex + ID_DIGITS, 0, sizeof digest.hex - ID_DIGITS);
    return digest;
}

static Digest settings_key(const SettingTable *table, const Point *point, unsigned affects) {
    void *fields = point_fields(table, point);
    char **lines = NEW(char *, table->count);
    size_t count = 0;
    for (size_t i = 0; i < table->count; i++) {
        const Setting *setting = &table->rows[i];
        if (!(setting->affects & affects) || !is_used(setting, fields)) continue;
        char *line = key_line(setting, point);
        if (line) lines[count++] = line;
    }
    qsort(lines, count, sizeof *lines, compare_lines); // the table's order is free to change
    Hasher *hasher = hasher_new();
    hasher_add_string(hasher, point->kind);
    for (size_t i = 0; i < count; i++) {
        hasher_add_string(hasher, lines[i]);
        free(lines[i]);
    }
    free(lines);
    free(fields);
    return shortened(hasher_finish(hasher));
}

Digest point_pairing_key(const SettingTable *table, const Point *point) {
    return settings_key(table, point, AFFECTS_BOTH);
}

Digest point_run_key(const SettingTable *table, const Point *point) {
    return settings_key(table, point, AFFECTS_BOTH | AFFECTS_ADVICE);
}

Digest point_run_id(const Point *point, Digest run_key, int repeat) {
    char *parts = string_format("%s %s %s %d", run_key.hex, build_name(),
                                json_text_or(point->provenance, "device", ""), repeat);
    Digest id = digest_of(parts, strlen(parts));
    free(parts);
    return shortened(id);
}

char *point_changed_settings(const SettingTable *table, const Point *point) {
    void *fields = point_fields(table, point);
    Text names = {0};
    for (size_t i = 0; i < table->count; i++) {
        char *line = is_used(&table->rows[i], fields) ? key_line(&table->rows[i], point) : NULL;
        if (line) text_printf(&names, "%s%s", names.length ? " " : "", table->rows[i].name);
        free(line);
    }
    free(fields);
    return text_take(&names);
}

char *point_unused_settings(const SettingTable *table, const Point *point) {
    void *fields = point_fields(table, point);
    Text names = {0};
    for (size_t i = 0; i < table->count; i++) {
        const Setting *setting = &table->rows[i];
        // The device is no part of a pairing key, but it is used.
        if (is_used(setting, fields) || string_equals(setting->name, "device")) continue;
        text_printf(&names, "%s%s", names.length ? " " : "", setting->name);
    }
    free(fields);
    return text_take(&names);
}

void provenance_add_device(json_t *provenance, const DeviceInfo *device) {
    json_put_text(provenance, "device", device->name);
    json_put_text(provenance, "driver", device->driver);
    json_put_text(provenance, "libraries", device->libraries);
    json_put_int(provenance, "processors", device->processors);
    json_put_int(provenance, "clock_mhz", device->clock_mhz);
    json_put_int(provenance, "memory_clock_mhz", device->memory_clock_mhz);
}

void provenance_add_program(json_t *provenance) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    json_put_text(provenance, "version", build_version());
    json_put_text(provenance, "commit", build_commit());
    json_put_text(provenance, "compiler", build_compiler());
    json_put_text(provenance, "host", host);
}
