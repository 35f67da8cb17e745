#include "sim/cli/stores.h"

#include "analysis/report/chosen.h"
#include "analysis/report/report.h"
#include "analysis/store/run_file.h"
#include "base/file.h"
#include "base/overwrite.h"
#include "sim/cli/output.h"

#include <dirent.h>

bool flag_format(const Arguments *arguments, Format *format, Error *err) {
    static const char *const names[] = {[FORMAT_JSON] = "json",
                                        [FORMAT_CSV] = "csv",
                                        [FORMAT_MARKDOWN] = "markdown",
                                        [FORMAT_LATEX] = "latex"};
    *format = FORMAT_TEXT;
    for (size_t i = FORMAT_JSON; i < COUNT_OF(names); i++) {
        if (!flag_given(arguments, names[i])) continue;
        if (*format != FORMAT_TEXT)
            return error_input(err, "give --%s or --%s, not both", names[*format], names[i]);
        *format = (Format)i;
    }
    return true;
}

bool flag_filter(const Arguments *arguments, const char *name, Filter *filter, Error *err) {
    Words conditions = flag_words(arguments, name);
    for (size_t i = 0; i < conditions.count; i++) {
        if (!filter_add(filter, conditions.items[i], err)) return error_prefix(err, "--%s", name);
    }
    return true;
}

BuildChoice flag_builds(const Arguments *arguments) {
    const char *name = flag_text(arguments, "build", NULL);
    return string_equals(name, "all") ? (BuildChoice){.all_builds = true}
                                      : (BuildChoice){.build = name};
}

bool flag_names(const Arguments *arguments, Names *names, Error *err) {
    Words assignments = flag_words(arguments, "name");
    for (size_t i = 0; i < assignments.count; i++) {
        if (!names_add(names, assignments.items[i], err)) return error_prefix(err, "--name");
    }
    return true;
}

json_t *flag_list(const Arguments *arguments, const char *name) {
    json_t *list = json_array();
    Words words = flag_words(arguments, name);
    for (size_t i = 0; i < words.count; i++) append_listed(list, words.items[i]);
    return list;
}

// `results` is an easy slip for `results/demo`, and so is the experiment's ini.
static bool suggest_store(const char *path, Error *err) {
    if (string_ends_with(path, ".ini")) {
        return error_input(err,
                           "%s is an experiment; give its store, which 'specsim run' names "
                           "and which is results/<ini name> by default",
                           path);
    }
    struct dirent **entries = NULL;
    int count = folder_exists(path) ? scandir(path, &entries, NULL, alphasort) : 0;
    bool found = false;
    for (int i = 0; i < count; i++) {
        char *store = path_join(path, entries[i]->d_name), *runs = path_join(store, RUNS_FOLDER);
        if (!found && entries[i]->d_name[0] != '.' && folder_exists(runs)) {
            found = true;
            error_set(err, err->kind, "%s; give a store within it, such as %s", err->message,
                      store);
        }
        free(runs);
        free(store);
        free(entries[i]);
    }
    free(entries);
    return false;
}

static void name_left_out(json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        print_message("warning: left out %s", json_string_value(json_array_get(messages, i)));
    json_array_clear(messages);
}

static bool load(Words stores, BuildChoice builds, bool whole, Results *results, Error *err) {
    for (size_t i = 0; i < stores.count; i++) {
        size_t before = results->count;
        if (!results_load(results, stores.items[i], builds, err))
            return suggest_store(stores.items[i], err);
        if (whole && !results_check_whole(results, err)) return false;
        name_left_out(results->damaged);
        name_left_out(results->copies);
        if (results->count > before) continue;
        if (!builds.build)
            return error_input(err, "%s: holds no run that can be read", stores.items[i]);
        return error_input(err, "%s: holds no run of build '%s'; --build all lists the builds",
                           stores.items[i], builds.build);
    }
    results_finish(results);
    return true;
}

bool load_stores(Words stores, BuildChoice builds, Results *results, Error *err) {
    return load(stores, builds, false, results, err);
}

bool load_whole_store(const char *store, BuildChoice builds, Results *results, Error *err) {
    return load((Words){&store, 1}, builds, true, results, err);
}

bool load_operands(const Arguments *arguments, Results *results, Error *err) {
    Filter where = {0};
    bool ok = flag_filter(arguments, "where", &where, err) &&
              load_stores(arguments->operands, flag_builds(arguments), results, err) &&
              (results_filter(results, &where, err) || error_prefix(err, "--where"));
    filter_free(&where);
    return ok;
}

void print_warnings(const Results *results) {
    Text warnings = {0};
    report_warnings(results, &warnings);
    print_messages(&warnings);
    text_free(&warnings);
}

void print_with_warnings(const Text *out, Format format, const Results *results) {
    print_text(out);
    if (format_is_for_programs(format)) print_warnings(results);
}

char *flag_output_folder(const Arguments *arguments, const char *parent) {
    if (flag_given(arguments, "output")) return string_copy(flag_text(arguments, "output", ""));
    char *store = realpath(arguments->operands.items[0], NULL);
    if (!store) return string_copy(parent);
    char *home = folder_exists(store) ? string_copy(store) : path_folder(store);
    char *folder = path_join(parent, path_name(home));
    free(home);
    free(store);
    return folder;
}

bool check_replaceable(const Arguments *arguments, const char *path, const char *start,
                       Error *err) {
    if (!overwrite_check(path, arguments->operands.items, arguments->operands.count, err))
        return false;
    if (!file_exists(path) || file_starts_with(path, start)) return true;
    return error_input(err,
                       "%s was not written by 'specsim %s'; move it, or choose another --output",
                       path, arguments->command->name);
}

void print_unused_names(const Names *names) {
    Text warnings = {0};
    names_list_unused(names, &warnings);
    print_messages(&warnings);
    text_free(&warnings);
}
