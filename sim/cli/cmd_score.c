#include "sim/cli/experiment.h"
#include "sim/cli/output.h"

#include <math.h>

static const Flag flags[] = {
    {.name = "model", .value = "DIR", .required = true, .help = "the target"},
    {.name = "traces", .value = "FILE", .required = true, .help = "the traces to score"},
    SET_FLAG,
    {.name = "json", .help = "print {\"id\", \"logprobs\"} for each trace"},
};

static int output_length(const Trace *trace) {
    return trace->length - trace->prompt_length;
}

static void print_json(const TraceSet *traces, const float *logprobs) {
    for (size_t i = 0; i < traces->count; i++) {
        json_t *row = json_object(), *values = json_array();
        for (int j = 0; j < output_length(&traces->items[i]); j++, logprobs++) {
            json_array_append_new(values, isfinite(*logprobs) ? json_real(*logprobs) : json_null());
        }
        json_put_text(row, "id", traces->items[i].id);
        json_object_set_new(row, "logprobs", values);
        print_json_line(row);
        json_decref(row);
    }
}

static void add_row(Sheet *sheet, const char *name, size_t tokens, double sum) {
    sheet_add_row(sheet);
    sheet_put(sheet, "trace", ALIGN_LEFT, "%s", name);
    sheet_put(sheet, "tokens", ALIGN_RIGHT, "%zu", tokens);
    if (!tokens) return;
    double mean = sum / (double)tokens;
    sheet_put(sheet, "mean logprob", ALIGN_RIGHT, "%.4f", mean);
    sheet_put(sheet, "perplexity", ALIGN_RIGHT, "%.3f", exp(-mean));
}

static void print_table(const TraceSet *traces, const float *logprobs) {
    size_t all_tokens = 0;
    double all_sum = 0;
    Sheet sheet = {0};
    for (size_t i = 0; i < traces->count; i++) {
        size_t tokens = (size_t)output_length(&traces->items[i]);
        double sum = 0;
        for (size_t j = 0; j < tokens; j++) sum += logprobs[all_tokens + j];
        add_row(&sheet, traces->items[i].id, tokens, sum);
        all_tokens += tokens;
        all_sum += sum;
    }
    add_row(&sheet, "(all traces)", all_tokens, all_sum);
    print_sheet(&sheet);
    sheet_free(&sheet);
}

static Status score(const Arguments *arguments, Error *err) {
    Resources resources = {.notify = print_message};
    Sweep sweep = {0};
    Job job = {0};
    float *logprobs = NULL;
    bool ok = sweep_from_arguments(&sweep, &run_settings, NULL, arguments, err) &&
              sweep_put(&sweep, "draft_length", "0", err) &&
              resources_open_sweep(&resources, &sweep, &job, err) &&
              (job.traces || error_input(err, "score needs traces"));
    job.progress = progress_bar("scoring");
    ok = ok && engine_score(&job, &logprobs, err);
    if (ok) (flag_given(arguments, "json") ? print_json : print_table)(job.traces, logprobs);
    free(logprobs);
    resources_close(&resources);
    sweep_free(&sweep);
    return status_of(ok, err);
}

const Command score_command = {
    .name = "score",
    .summary = "give the target's log-probability of each output token",
    WITH_FLAGS(flags),
    .details = "Takes any setting of 'specsim run', and ignores those that do not apply.\n",
    .run = score};
