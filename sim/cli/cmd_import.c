#include "base/file.h"
#include "sim/cli/output.h"
#include "sim/cli/text_flags.h"
#include "sim/model/families/config.h"
#include "traces/import/import.h"
#include "traces/trace.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

static const Flag flags[] = {
    {.name = "model", .value = "DIR", .help = "the model whose tokenizer turns text into tokens"},
    TEXT_FLAGS,
    {.name = "lengths-only", .help = "keep lengths and no tokens"},
    {.name = "temperature",
     .value = "T",
     .help = "how outputs were sampled, where a record does not say"},
    {.name = "top-p", .value = "P", .help = "likewise"},
    {.name = "top-k", .value = "K", .help = "likewise"},
    {.name = "time-unit",
     .value = "s|ms|us|ns",
     .help = "of timestamps that are numbers (default: the format's)"},
    {.name = "hash-block-size",
     .value = "N",
     .help = "the tokens that each of hash_ids stands for (default: the format's)"},
    {.name = "strict", .help = "stop at the first record that would be skipped"},
};

static char *unfinished; // the output's temporary name

static void remove_unfinished(int number) {
    unlink(unfinished);
    signal(number, SIG_DFL);
    raise(number);
}

// On a network file system, an interrupted import would leave a hidden file until the next one.
static void remove_when_stopped(const char *output) {
    static const int stops[] = {SIGINT, SIGTERM, SIGHUP};
    unfinished = file_temporary_path(output);
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        if (signal(stops[i], remove_unfinished) == SIG_IGN) signal(stops[i], SIG_IGN);
    }
}

static void show_counts(const ImportReport *report) {
    Text formats = {0};
    const char *name;
    json_t *count;
    json_object_foreach(report->formats, name, count) {
        text_printf(&formats, "%s%s: %lld", formats.length ? ", " : " (", name,
                    (long long)json_integer_value(count));
    }
    print_message("read %zu record%s%s%s, skipped %zu", report->records,
                  report->records == 1 ? "" : "s", text_string(&formats), formats.length ? ")" : "",
                  report->skipped);
    text_free(&formats);
    for (const Skip *skip = report->skips; skip < report->skips + report->skip_count; skip++) {
        print_message("skipped %zu, first at %s: %s", skip->count, skip->place, skip->reason);
    }
}

static void show_result(const ImportReport *report, const char *output) {
    print_message("wrote %zu trace%s to %s", report->traces, report->traces == 1 ? "" : "s",
                  string_equals(output, "-") ? "standard output" : output);
    if (report->lengths_only) {
        print_message("lengths only, with no tokens: %zu; run these with acceptance = scripted",
                      report->lengths_only);
    }
    if (report->assumed_unit) {
        print_message(
            "warning: records taken for Mooncake's, with timestamps in milliseconds, though "
            "they lack its hash_ids: %zu; --time-unit says otherwise",
            report->assumed_unit);
    }
    if (report->cut_streams) {
        print_message(
            "warning: streams that end with no finish_reason, kept as far as they go: %zu",
            report->cut_streams);
    }
    if (report->odd_blocks) {
        print_message("warning: records whose hash_ids do not cover their prompt: %zu; check "
                      "--hash-block-size",
                      report->odd_blocks);
    }
    if (report->recounted) {
        print_message("warning: prompts whose length is not the one that their engine reported: "
                      "%zu; check --model, --chat-format and --thinking",
                      report->recounted);
    }
}

static bool read_time_unit(const Arguments *arguments, double *ns, Error *err) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    const char *unit = flag_text(arguments, "time-unit", NULL);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (string_equals(unit, units[i])) *ns = pow(1000, (double)i);
    }
    return !unit || *ns > 0 ||
           error_input(err, "--time-unit takes s, ms, us or ns, not '%s'", unit);
}

static bool read_sampling(const Arguments *arguments, json_t *sampling, Error *err) {
    double temperature = NAN, top_p = NAN;
    int top_k = 0;
    bool ok = flag_real(arguments, "temperature", 0, 100, &temperature, err) &&
              flag_real(arguments, "top-p", 1e-6, 1, &top_p, err) &&
              flag_int(arguments, "top-k", -1, INT32_MAX, &top_k, err);
    json_put_real(sampling, "temperature", temperature);
    json_put_real(sampling, "top_p", top_p);
    json_put_int(sampling, "top_k", top_k);
    return ok;
}

static Status import(const Arguments *arguments, Error *err) {
    const char *name = flag_text(arguments, "model", NULL);
    char *model = name ? model_locate(name, ".", err) : NULL;
    Codec codec = {0};
    ImportReport report = {0};
    json_t *sampling = json_object();
    ImportOptions options = {.sampling = sampling,
                             .paths = arguments->operands.items,
                             .path_count = arguments->operands.count,
                             .output = flag_text(arguments, "output", ""),
                             .codec = &codec,
                             .category = flag_text(arguments, "category", NULL),
                             .lengths_only = flag_given(arguments, "lengths-only"),
                             .strict = flag_given(arguments, "strict")};
    remove_when_stopped(options.output);
    bool ok = (!name || model) && codec_from_flags(&codec, model, arguments, err) &&
              flag_int(arguments, "hash-block-size", 1, MAX_TRACE_TOKENS, &options.hash_block_size,
                       err) &&
              read_time_unit(arguments, &options.time_unit_ns, err) &&
              read_sampling(arguments, sampling, err) && import_files(&options, &report, err);
    if (ok) show_chat_format(&codec);
    if (ok || report.skipped) show_counts(&report);
    if (ok) show_result(&report, options.output);
    import_report_free(&report);
    codec_close(&codec);
    json_decref(sampling);
    free(model);
    return status_of(ok, err);
}

static void list_formats(Text *out) {
    text_append(out, "Formats:\n");
    import_list_formats(out);
    text_append(out, "\n");
    help_chat_formats(out);
}

const Command import_command = {
    .name = "import",
    .summary = "make a trace file from engine responses, chat logs or length traces",
    .operands = "FILE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    WITH_FLAGS(flags),
    .details = "Each FILE is JSON, JSON Lines, server-sent events or CSV, plain or gzip; - is\n"
               "standard input. Give requests and their results together, in either order.\n",
    .more_help = list_formats,
    .run = import};
