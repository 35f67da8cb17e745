#include "analysis/report/chosen.h"
#include "analysis/report/report.h"
#include "sim/cli/stores.h"

static const Flag flags[] = {
    JSON_FLAG,
    CSV_FLAG,
    MARKDOWN_FLAG,
    LATEX_FLAG,
    WHERE_FLAG,
    {.name = "by",
     .value = "category|kernel",
     .help = "a row for each category of traces, or for each kernel's latencies"},
    {.name = "columns",
     .value = "NAME,...",
     .repeatable = true,
     .help = "one table, of these fields of --json"},
    {.name = "pivot",
     .value = "NAME",
     .help = "one table, with columns for each value of this setting, of 'category', or of 'task', "
             "which is Spec-Bench's"},
    NAME_FLAG,
    {.name = "intervals", .help = "show them in that table"},
    {.name = "no-notes",
     .help = "leave out the lines under that table, but for labels and warnings"},
    BUILD_FLAG,
};

static bool wants_chosen_table(const Arguments *arguments) {
    static const char *const choices[] = {"columns", "pivot", "name", "intervals", "no-notes"};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (flag_given(arguments, choices[i])) return true;
    }
    return false;
}

static bool write_chosen(const Arguments *arguments, const Results *results, Format format,
                         Text *out, Error *err) {
    Names names = {0};
    TableChoice choice = {.columns = flag_list(arguments, "columns"),
                          .pivot = flag_text(arguments, "pivot", NULL),
                          .by_category = flag_given(arguments, "by"),
                          .with_intervals = flag_given(arguments, "intervals"),
                          .without_notes = flag_given(arguments, "no-notes"),
                          .names = &names};
    bool ok =
        flag_names(arguments, &names, err) && chosen_write(results, &choice, format, out, err);
    if (ok) print_unused_names(&names);
    json_decref(choice.columns);
    names_free(&names);
    return ok;
}

static bool write_report(const Arguments *arguments, const Results *results, Format format,
                         Text *out, Error *err) {
    const char *by = flag_text(arguments, "by", NULL);
    bool by_kernel = string_equals(by, "kernel");
    if (by && !by_kernel && !string_equals(by, "category"))
        return error_input(err, "--by takes category or kernel, not '%.80s'", by);
    if (wants_chosen_table(arguments)) {
        if (by_kernel)
            return error_input(err, "--by kernel has a table of its own; take --csv to arrange it");
        return write_chosen(arguments, results, format, out, err);
    }
    if (by_kernel) return report_kernels(results, format, out, err);
    (by ? report_by_category : report_results)(results, format, out);
    return true;
}

static Status report(const Arguments *arguments, Error *err) {
    Results results = {0};
    Text out = {0};
    Format format;
    bool ok = flag_format(arguments, &format, err) && load_operands(arguments, &results, err) &&
              write_report(arguments, &results, format, &out, err);
    if (ok) print_with_warnings(&out, format, &results);
    text_free(&out);
    results_free(&results);
    return status_of(ok, err);
}

const Command report_command = {
    .name = "report",
    .summary = "print the stored runs",
    .operands = "STORE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    WITH_FLAGS(flags),
    .details = "A store is a folder that `run` or `bench` wrote, its results.h5, or one run's\n"
               "file. A damaged file is named, and the other runs are printed.\n",
    .run = report};
