#include "analysis/advise/advise.h"
#include "base/clock.h"
#include "sim/cli/stores.h"

#include <math.h>

#define MAX_HOST_OVERHEAD_US (10 * MICROSECONDS_PER_SECOND)

static const Flag flags[] = {
    {.name = "host-overhead-us",
     .value = "US",
     .help = "a serving engine's own cost, added to every step (default 0)"},
    {.name = "all", .help = "list every draft length, not only the best"},
    {.name = "acceptance",
     .value = "CONDITION",
     .repeatable = true,
     .help = "take acceptance only from the runs that meet it"},
    {.name = "latency",
     .value = "CONDITION",
     .repeatable = true,
     .help = "take step times only from the runs that meet it"},
    {.name = "check",
     .value = "STORE",
     .repeatable = true,
     .help = "print the predictions' error against these replays instead"},
    JSON_FLAG,
    CSV_FLAG,
    MARKDOWN_FLAG,
    LATEX_FLAG,
    BUILD_FLAG,
};

static bool write_advice(const Arguments *arguments, const Advice *advice, Format format, Text *out,
                         Error *err) {
    if (!flag_given(arguments, "check")) {
        advice_write(advice, format, flag_given(arguments, "all"), out);
        return true;
    }
    Results measured = {0};
    bool ok = load_stores(flag_words(arguments, "check"), flag_builds(arguments), &measured, err) &&
              advice_write_errors(advice, &measured, format, out, err);
    results_free(&measured);
    return ok;
}

static Status give_advice(const Arguments *arguments, Error *err) {
    AdviceOptions options = {.host_overhead_us = NAN};
    Results results = {0};
    Advice advice = {0};
    Text out = {0};
    Format format;
    bool ok = flag_format(arguments, &format, err) &&
              flag_real(arguments, "host-overhead-us", 0, MAX_HOST_OVERHEAD_US,
                        &options.host_overhead_us, err) &&
              flag_filter(arguments, "acceptance", &options.acceptance, err) &&
              flag_filter(arguments, "latency", &options.latency, err) &&
              load_operands(arguments, &results, err) && advise(&results, &options, &advice, err) &&
              write_advice(arguments, &advice, format, &out, err);
    if (ok) print_with_warnings(&out, format, &results);
    text_free(&out);
    advice_free(&advice);
    results_free(&results);
    filter_free(&options.latency);
    filter_free(&options.acceptance);
    return status_of(ok, err);
}

const Command advise_command = {
    .name = "advise",
    .summary = "predict the best draft length for each batch size and context",
    .operands = "STORE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    WITH_FLAGS(flags),
    .details = "Acceptance comes from the stores' scans or, if there are none, their replays.\n"
               "Step times come from their replays, those with synthetic weights included, and\n"
               "are interpolated between the draft lengths that were timed.\n",
    .run = give_advice};
