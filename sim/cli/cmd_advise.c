#include "base/clock.h"
#include "sim/cli/advise_timings.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"

#include <math.h>

#define MAX_HOST_OVERHEAD_US (10 * MICROSECONDS_PER_SECOND)
#define MIN_TARGET_MS 1e-3
#define MAX_TARGET_MS 1e9

static const Flag flags[] = {
    {.name = "model",
     .value = "SHAPE",
     .help = "time this folder or config.json; by default the model that was scanned"},
    {.name = "traces", .value = "FILE", .help = "the traffic; by default the scan's traces"},
    {.name = "rate", .value = "LIST", .help = "the loads, in requests a second"},
    {.name = "batch",
     .value = "LIST",
     .help = "the loads, as full batches (default 1,4,16,64); with --rate, the largest batch"},
    {.name = "tpot-ms", .value = "MS", .help = "the target for the time per output token"},
    {.name = "ttft-ms", .value = "MS", .help = "the target for the time to the first token"},
    {.name = "percentile",
     .value = "P",
     .help = "of arriving requests that the targets are for: 50, 90 (default) or 99"},
    {.name = "calibrate",
     .value = "FILE",
     .repeatable = true,
     .help = "predict the engine that took these steps: CSV, or 'vllm bench serve' results"},
    {.name = "host-overhead-us",
     .value = "US",
     .help = "a serving engine's own cost, added to every step (default 0)"},
    SET_FLAG,
    {.name = "output",
     .letter = 'o',
     .value = "STORE",
     .help = "where the timings are kept (default results/advise)"},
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

typedef struct {
    const Arguments *arguments;
    AdviceOptions options;
    int percentile;
    Calibration calibration;
    Results stored, timed; // of the operands, and of a question
    Advice advice;
} Consultation;

static bool read_options(Consultation *work, Error *err) {
    const Arguments *arguments = work->arguments;
    AdviceOptions *options = &work->options;
    *options = (AdviceOptions){.host_overhead_us = NAN, .tpot_ms = NAN, .ttft_ms = NAN};
    work->percentile = 90;
    Words files = flag_words(arguments, "calibrate");
    if (files.count && flag_given(arguments, "host-overhead-us"))
        return error_input(err, "--calibrate finds the overhead, so leave --host-overhead-us out");
    for (size_t i = 0; i < files.count; i++) {
        if (!calibration_read(&work->calibration, files.items[i], err)) return false;
    }
    if (files.count) options->calibration = &work->calibration;
    return flag_real(arguments, "host-overhead-us", 0, MAX_HOST_OVERHEAD_US,
                     &options->host_overhead_us, err) &&
           flag_real(arguments, "tpot-ms", MIN_TARGET_MS, MAX_TARGET_MS, &options->tpot_ms, err) &&
           flag_real(arguments, "ttft-ms", MIN_TARGET_MS, MAX_TARGET_MS, &options->ttft_ms, err) &&
           flag_int(arguments, "percentile", 0, 100, &work->percentile, err) &&
           (work->percentile == 50 || work->percentile == 90 || work->percentile == 99 ||
            error_input(err, "--percentile takes 50, 90 or 99")) &&
           flag_filter(arguments, "acceptance", &options->acceptance, err) &&
           flag_filter(arguments, "latency", &options->latency, err);
}

static bool check_targets(const Consultation *work, bool served, Error *err) {
    return served ||
           !(flag_given(work->arguments, "ttft-ms") || flag_given(work->arguments, "percentile")) ||
           error_input(err, "--ttft-ms and --percentile need requests that arrive: give --rate, or "
                            "--traces with arrival times");
}

static bool calibrate(Consultation *work, const Results *runs, Error *err) {
    if (!work->calibration.count) return true;
    Results timed = advice_timed_runs(runs, &work->options);
    bool ok = calibration_fit(&work->calibration, &timed, err);
    view_free(&timed);
    return ok;
}

static bool predict_from(Consultation *work, const Results *runs, Error *err) {
    Results timed = advice_timed_runs(runs, &work->options);
    bool ok = results_check_filter(runs, &work->options.latency, err) &&
              advice_predict(&work->advice, &timed, err);
    if (ok) advice_deploy(&work->advice);
    view_free(&timed);
    return ok;
}

static bool answer_question(Consultation *work, Error *err) {
    AdviceOptions *options = &work->options;
    Question question;
    Results steps = {0};
    bool ok = question_open(&question, work->arguments, &work->advice.acceptance, err) &&
              check_targets(work, question.served, err) &&
              question_time_steps(&question, &work->calibration, &steps, err) &&
              calibrate(work, &steps, err);
    StepCost cost = options->calibration
                        ? options->calibration->cost
                        : (StepCost){.scale = 1, .step_us = fmax(options->host_overhead_us, 0)};
    if (question.served) options->served_percentile = work->percentile;
    ok = ok && question_time_loads(&question, cost, &work->timed, err);
    question_close(&question);
    results_free(&steps);
    return ok && predict_from(work, &work->timed, err);
}

static bool answer_from_stores(Consultation *work, Error *err) {
    return check_targets(work, false, err) &&
           results_check_filter(&work->stored, &work->options.latency, err) &&
           calibrate(work, &work->stored, err) && predict_from(work, &work->stored, err);
}

static bool print_advice(const Consultation *work, Format format, Error *err) {
    const Arguments *arguments = work->arguments;
    Text out = {0}, warnings = {0};
    Results measured = {0};
    bool ok = true;
    if (flag_given(arguments, "check")) {
        ok = load_stores(flag_words(arguments, "check"), flag_builds(arguments), &measured, err) &&
             advice_write_errors(&work->advice, &measured, format, &out, err);
    } else {
        advice_write(&work->advice, format, flag_given(arguments, "all"), &out, &warnings);
    }
    if (ok) print_with_warnings(&out, format, &work->stored);
    if (ok && format_is_for_programs(format)) print_warnings(&work->timed);
    print_messages(&warnings);
    results_free(&measured);
    text_free(&warnings);
    text_free(&out);
    return ok;
}

static Status give_advice(const Arguments *arguments, Error *err) {
    Consultation work = {.arguments = arguments};
    Format format;
    bool ok = flag_format(arguments, &format, err) && read_options(&work, err) &&
              load_operands(arguments, &work.stored, err) &&
              advice_open(&work.advice, &work.stored, &work.options, err) &&
              (asks_for_timings(arguments) ? answer_question : answer_from_stores)(&work, err) &&
              print_advice(&work, format, err);
    advice_free(&work.advice);
    results_free(&work.timed);
    results_free(&work.stored);
    calibration_free(&work.calibration);
    filter_free(&work.options.latency);
    filter_free(&work.options.acceptance);
    return status_of(ok, err);
}

const Command advise_command = {
    .name = "advise",
    .summary = "predict the best draft length for each load, and say how to deploy it",
    .operands = "STORE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    WITH_FLAGS(flags),
    .details = "Acceptance comes from the stores' scans or, if there are none, their replays.\n"
               "Step times come from their replays, those with synthetic weights included, and\n"
               "are interpolated between the draft lengths that were timed. With --model,\n"
               "--traces, --rate, --batch, --set or --output, advise runs the timings itself.\n"
               "\n"
               "  specsim advise SCAN TIMINGS\n"
               "  specsim advise SCAN --model config.json --rate 2,8 --tpot-ms 20\n",
    .run = give_advice};
