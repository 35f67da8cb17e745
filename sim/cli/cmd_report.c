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
    BUILD_FLAG,
};

static bool write_report(const Results *results, const char *by, Format format, Text *out,
                         Error *err) {
    if (string_equals(by, "kernel")) return report_kernels(results, format, out, err);
    if (string_equals(by, "category")) {
        report_by_category(results, format, out);
    } else if (by) {
        return error_input(err, "--by takes category or kernel, not '%.80s'", by);
    } else {
        report_results(results, format, out);
    }
    return true;
}

static Status report(const Arguments *arguments, Error *err) {
    Results results = {0};
    Text out = {0};
    Format format;
    bool ok = flag_format(arguments, &format, err) && load_operands(arguments, &results, err) &&
              write_report(&results, flag_text(arguments, "by", NULL), format, &out, err);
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
