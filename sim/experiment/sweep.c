#include "sim/experiment/sweep.h"

#include "base/file.h"
#include "base/words.h"
#include "sim/experiment/ini.h"
#include "sim/experiment/values.h"

#include <string.h>

void sweep_init(Sweep *sweep, const SettingTable *table) {
    *sweep = (Sweep){.table = table, .axes = NEW(SweepAxis, table->count)};
    for (size_t i = 0; i < table->count; i++) {
        const Setting *setting = &table->rows[i];
        sweep->axes[i] = (SweepAxis){setting, .values = json_pack("[o]", setting_default(setting))};
    }
}

void sweep_free(Sweep *sweep) {
    for (size_t i = 0; sweep->axes && i < sweep->table->count; i++) {
        json_decref(sweep->axes[i].values);
    }
    for (size_t i = 0; i < sweep->skip_count; i++) {
        filter_free(&sweep->skips[i].points);
        free(sweep->skips[i].reason);
    }
    free(sweep->skips);
    free(sweep->axes);
    free(sweep->ini_path);
    free(sweep->ini_name);
    free(sweep->ini_text);
    expectations_free(&sweep->expectations);
    json_decref(sweep->report_columns);
    free(sweep->report_pivot);
    *sweep = (Sweep){0};
}

const SweepAxis *sweep_axis(const Sweep *sweep, const char *name) {
    for (size_t i = 0; i < sweep->table->count; i++) {
        if (string_equals(sweep->axes[i].setting->name, name)) return &sweep->axes[i];
    }
    return NULL;
}

// The setting's axis, moved behind the others that were given.
static SweepAxis *give_axis(Sweep *sweep, const Setting *setting) {
    size_t index = (size_t)(sweep_axis(sweep, setting->name) - sweep->axes);
    if (index >= sweep->given) sweep->given++;
    SweepAxis axis = sweep->axes[index], *last = &sweep->axes[sweep->given - 1];
    if (index < sweep->given) {
        memmove(&sweep->axes[index], &sweep->axes[index + 1],
                (sweep->given - 1 - index) * sizeof axis);
    } else {
        memmove(last + 1, last, (index + 1 - sweep->given) * sizeof axis);
    }
    *last = axis;
    return last;
}

// Takes over `values`, which is NULL after an error.
static bool replace_values(SweepAxis *axis, json_t *values) {
    if (!values) return false;
    json_decref(axis->values);
    axis->values = values;
    return true;
}

static bool read_setting(Sweep *sweep, const IniEntry *entry, ValuesForm form, Error *err) {
    const Setting *setting = setting_find(sweep->table, entry->key, err);
    if (!setting) return false;
    SweepAxis *axis = give_axis(sweep, setting);
    if (axis->line) {
        return error_input(err, "%s was set already, on line %d", setting->name, axis->line);
    }
    axis->line = entry->line;
    if (axis->replaced) return true;
    char *folder = path_folder(sweep->ini_path);
    json_t *values = values_parse(setting, text_string(&entry->value), form, folder, err);
    free(folder);
    return replace_values(axis, values);
}

static bool read_expectation(Sweep *sweep, const IniEntry *entry, Error *err) {
    char *statement = ini_unquote(text_string(&entry->value), entry->value.length);
    for (char *end = statement; (end = strchr(end, '\n'));) *end = ' ';
    bool ok = expectations_add(&sweep->expectations, entry->key, statement, sweep->ini_path,
                               entry->line, err);
    free(statement);
    return ok;
}

static bool read_skip(Sweep *sweep, const IniEntry *entry, Error *err) {
    sweep->skips =
        grow(sweep->skips, &sweep->skip_capacity, sweep->skip_count + 1, sizeof(SweepSkip));
    SweepSkip *skip = &sweep->skips[sweep->skip_count++];
    *skip = (SweepSkip){.reason = string_format("[skip] %s", entry->key)};
    if (!filter_add(&skip->points, text_string(&entry->value), err)) return false;
    for (size_t i = 0; i < skip->points.count; i++) {
        const char *name = filter_key(&skip->points, i);
        if (!setting_find(sweep->table, name, err)) return false;
    }
    return true;
}

static bool read_report(Sweep *sweep, const IniEntry *entry, Error *err) {
    bool is_pivot = word_is(entry->key, "pivot");
    if (!is_pivot && !word_is(entry->key, "columns"))
        return error_input(err, "[report] takes columns and pivot, not '%.80s'", entry->key);
    if (is_pivot && sweep->report_pivot) return error_input(err, "pivot was set already");
    if (!sweep->report_columns) sweep->report_columns = json_array();
    char *value = ini_unquote(text_string(&entry->value), entry->value.length);
    if (is_pivot) {
        sweep->report_pivot = value;
    } else {
        append_listed(sweep->report_columns, value);
        free(value);
    }
    return true;
}

static bool read_entry(Sweep *sweep, const IniEntry *entry, Error *err) {
    const char *section = entry->section;
    if (word_is(section, "expect")) return read_expectation(sweep, entry, err);
    if (word_is(section, "skip"))
        return read_skip(sweep, entry, err) ||
               error_prefix(err, "%s:%d", sweep->ini_path, entry->line);
    if (word_is(section, "report"))
        return read_report(sweep, entry, err) ||
               error_prefix(err, "%s:%d", sweep->ini_path, entry->line);
    bool is_sweep = word_is(section, "sweep");
    if (is_sweep || !section[0] || word_is(section, "experiment")) {
        return read_setting(sweep, entry, is_sweep ? VALUES_LIST : VALUES_ONE, err) ||
               error_prefix(err, "%s:%d", sweep->ini_path, entry->line);
    }
    return error_input(
        err, "%s:%d: unknown section [%s]; use [experiment], [sweep], [skip], [expect] or [report]",
        sweep->ini_path, entry->section_line, section);
}

static bool default_output(Sweep *sweep, Error *err) {
    const SweepAxis *output = sweep_axis(sweep, "output");
    if (!output || output->line || output->replaced) return true;
    char *folder = path_join("results", sweep->ini_name);
    bool ok = sweep_put(sweep, "output", folder, err);
    free(folder);
    return ok;
}

void sweep_name_ini(Sweep *sweep, const char *ini_path) {
    if (sweep->ini_path) return;
    sweep->ini_path = string_copy(ini_path);
    sweep->ini_name = string_copy(path_name(ini_path));
    char *extension = strrchr(sweep->ini_name, '.');
    if (extension && extension != sweep->ini_name && word_is(extension, ".ini")) *extension = '\0';
}

bool sweep_parse(Sweep *sweep, const char *ini_path, const char *text, Error *err) {
    sweep_name_ini(sweep, ini_path);
    sweep->ini_text = string_copy(text);
    Ini ini = {0};
    bool ok = ini_parse(&ini, text, ini_path, err);
    for (size_t i = 0; ok && i < ini.count; i++) ok = read_entry(sweep, &ini.entries[i], err);
    ini_free(&ini);
    return ok && default_output(sweep, err);
}

bool sweep_read(Sweep *sweep, const char *ini_path, Error *err) {
    Text text = {0};
    bool ok = ini_read_text(ini_path, &text, err) &&
              sweep_parse(sweep, ini_path, text_string(&text), err);
    text_free(&text);
    return ok;
}

static bool override(Sweep *sweep, const char *name, const char *text, ValuesForm form,
                     Error *err) {
    const Setting *setting = setting_find(sweep->table, name, err);
    if (!setting) return false;
    json_t *values = values_parse(setting, text, form, ".", err);
    if (!values && setting->type == SETTING_INPUT && sweep->ini_path) {
        Error second_try;
        char *folder = path_folder(sweep->ini_path);
        values = values_parse(setting, text, form, folder, &second_try);
        free(folder);
        if (values) *err = (Error){0};
    }
    SweepAxis *axis = give_axis(sweep, setting);
    axis->replaced = true;
    expectations_excuse(&sweep->expectations, setting->name);
    return replace_values(axis, values);
}

bool sweep_put(Sweep *sweep, const char *name, const char *value, Error *err) {
    return override(sweep, name, value, VALUES_LITERAL, err);
}

bool sweep_set(Sweep *sweep, const char *assignment, Error *err) {
    const char *equals = strchr(assignment, '=');
    if (!equals) return error_input(err, "expected name=value, not '%.80s'", assignment);
    char *name = ini_unquote(assignment, (size_t)(equals - assignment));
    bool ok = override(sweep, name, equals + 1, VALUES_COMMAND_LINE, err);
    free(name);
    return ok;
}

static size_t axis_size(const SweepAxis *axis) {
    size_t size = json_array_size(axis->values);
    return size ? size : 1;
}

size_t sweep_size(const Sweep *sweep) {
    size_t size = 1;
    for (size_t i = 0; i < sweep->given; i++) {
        size *= axis_size(&sweep->axes[i]);
        if (size > MAX_SWEEP_RUNS) return MAX_SWEEP_RUNS + 1;
    }
    return size;
}

json_t *sweep_point(const Sweep *sweep, size_t index) {
    json_t *point = json_object();
    for (size_t i = 0; i < sweep->table->count; i++) {
        json_object_set_new(point, sweep->table->rows[i].name, json_null()); // fixes the order
    }
    for (size_t i = sweep->table->count; i-- > 0;) {
        const SweepAxis *axis = &sweep->axes[i];
        json_object_set(point, axis->setting->name,
                        json_array_get(axis->values, index % axis_size(axis)));
        index /= axis_size(axis);
    }
    return point;
}

const char *sweep_skips(const Sweep *sweep, const json_t *point) {
    for (size_t i = 0; i < sweep->skip_count; i++) {
        if (filter_accepts(&sweep->skips[i].points, point)) return sweep->skips[i].reason;
    }
    return NULL;
}

json_t *sweep_only_point(const Sweep *sweep, Error *err) {
    for (size_t i = 0; i < sweep->given; i++) {
        const char *name = sweep->axes[i].setting->name;
        if (axis_size(&sweep->axes[i]) == 1) continue;
        error_set(err, ERROR_INPUT, "%s has several values; choose one with --set %s=VALUE", name,
                  name);
        return NULL;
    }
    return sweep_point(sweep, 0);
}

size_t sweep_visit(const Sweep *sweep, size_t step) {
    size_t index = 0;
    for (int costly = 0; costly <= 1; costly++) {
        size_t stride = 1;
        for (size_t i = sweep->given; i-- > 0;) {
            const SweepAxis *axis = &sweep->axes[i];
            if (axis->setting->costly == costly) {
                index += step % axis_size(axis) * stride;
                step /= axis_size(axis);
            }
            stride *= axis_size(axis);
        }
    }
    return index;
}

void sweep_append_label(const Sweep *sweep, const json_t *point, Text *out) {
    size_t start = out->length;
    for (size_t i = 0; i < sweep->given; i++) {
        const char *name = sweep->axes[i].setting->name;
        if (axis_size(&sweep->axes[i]) == 1) continue;
        text_printf(out, "%s%s=", out->length > start ? " " : "", name);
        value_append(out, json_object_get(point, name));
    }
}
