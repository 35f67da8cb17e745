#include "sim/bench/settings.h"
#include "sim/cli/experiment.h"
#include "sim/cli/help.h"
#include "sim/cli/output.h"

bool sweep_apply_arguments(Sweep *sweep, const Arguments *arguments, Error *err) {
    static const char *const inputs[] = {"model", "traces"};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        const char *path = flag_text(arguments, inputs[i], NULL);
        if (path && !sweep_put(sweep, inputs[i], path, err)) return false;
    }
    Words assignments = flag_words(arguments, "set");
    for (size_t i = 0; i < assignments.count; i++) {
        if (!sweep_set(sweep, assignments.items[i], err)) return error_prefix(err, "--set");
    }
    return true;
}

// Both kinds of experiment are ini files, so one is easily given to the other's command.
static bool suggest_command(const SettingTable *table, const char *ini_path, const char *ini_text,
                            Error *err) {
    if (!ini_text) return false;
    bool is_bench = table == &bench_settings;
    Sweep other;
    Error unused;
    sweep_init(&other, is_bench ? &run_settings : &bench_settings);
    if (sweep_parse(&other, ini_path, ini_text, &unused)) {
        error_set(err, err->kind, "%s. This file is for 'specsim %s'", err->message,
                  is_bench ? "run" : "bench");
    }
    sweep_free(&other);
    return false;
}

bool sweep_from_arguments(Sweep *sweep, const SettingTable *table, const char *ini_path,
                          const Arguments *arguments, Error *err) {
    sweep_init(sweep, table);
    if (ini_path) sweep_name_ini(sweep, ini_path);
    return sweep_apply_arguments(sweep, arguments, err) &&
           (!ini_path || sweep_read(sweep, ini_path, err) ||
            suggest_command(table, ini_path, sweep->ini_text, err));
}

void help_settings(const SettingTable *table, Text *out) {
    text_append(out, "settings [default; limits]:\n");
    for (size_t i = 0; i < table->count; i++) {
        Text description = {0};
        setting_describe(&table->rows[i], &description);
        help_entry(out, table->rows[i].name, text_string(&description));
        text_free(&description);
    }
}

static bool show_progress(void *label, const char *phase, double done) {
    char *line = string_format("%s: %s", (const char *)label, phase);
    progress_show(done, line);
    free(line);
    return true;
}

Progress progress_bar(const char *label) {
    return (Progress){show_progress, (void *)label};
}
