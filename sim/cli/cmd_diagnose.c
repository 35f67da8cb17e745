#include "analysis/observed/shift.h"
#include "base/file.h"
#include "base/words.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"
#include "sim/diagnose/diagnose_job.h"

#include <string.h>

#define MIN_NEAR_TIES 1e-4
#define MAX_NEAR_TIES 0.5

static const Flag flags[] = {
    {.name = "observed",
     .value = "FILE",
     .help = "what the engine reported; by default, the counts recorded with the traces"},
    {.name = "before",
     .value = "TRACES[,FILE]",
     .repeatable = true,
     .help = "the text and the report of an earlier period"},
    {.name = "after",
     .value = "TRACES[,FILE]",
     .repeatable = true,
     .help = "the same for a later period"},
    {.name = "fault",
     .value = "NAME[+NAME]",
     .repeatable = true,
     .help = "try only these faults; by default, each of the catalogue"},
    {.name = "near-ties",
     .value = "SHARE",
     .help = "the share of rounds that the engine's rounding may change (default 0.02)"},
    {.name = "engine-dtype",
     .value = "TYPE",
     .help = "fp32, bf16, fp16 or fp8, where the report does not say; fp32 allows 0.001"},
    {.name = "scrapes",
     .value = "RULE",
     .help =
         "several scrapes in a file: difference (of one server; the default) or sum (replicas)"},
    {.name = "where",
     .value = "CONDITION",
     .repeatable = true,
     .help = "picks the run, where the report is a store"},
    SET_FLAG,
    JSON_FLAG,
    {.name = "markdown", .help = "Markdown, for an issue"},
};

typedef struct {
    char *traces, *observed; // NULL: the ini's traces; the counts in the traces
} DiagnoseInputs;

// The two files are parted by a comma, or have a flag each.
static bool period_inputs(const Arguments *arguments, const char *flag, DiagnoseInputs *inputs,
                          Error *err) {
    Words words = flag_words(arguments, flag);
    if (words.count < 1 || words.count > 2) {
        return error_input(err, "--%s TRACES,FILE is needed, with one pair of files", flag);
    }
    const char *first = words.items[0];
    const char *comma = words.count == 1 && !file_exists(first) ? strrchr(first, ',') : NULL;
    inputs->traces =
        comma ? string_format("%.*s", (int)(comma - first), first) : string_copy(first);
    if (comma || words.count == 2)
        inputs->observed = string_copy(comma ? comma + 1 : words.items[1]);
    return true;
}

static bool read_inputs(const Arguments *arguments, DiagnoseInputs inputs[2], int *count,
                        Error *err) {
    const char *observed = flag_text(arguments, "observed", NULL);
    *count = flag_given(arguments, "before") || flag_given(arguments, "after") ? 2 : 1;
    if (*count == 1) {
        inputs->observed = observed ? string_copy(observed) : NULL;
        return true;
    }
    if (observed) return error_input(err, "give --observed, or --before and --after, not both");
    return period_inputs(arguments, "before", &inputs[0], err) &&
           period_inputs(arguments, "after", &inputs[1], err);
}

static bool read_scrape_rule(const Arguments *arguments, ScrapeRule *rule, Error *err) {
    const char *word = flag_text(arguments, "scrapes", "difference");
    *rule = word_is(word, "sum") ? SCRAPES_SUM : SCRAPES_DIFFERENCE;
    return *rule == SCRAPES_SUM || word_is(word, "difference") ||
           error_input(err, "--scrapes: expected difference or sum, not '%s'", word);
}

static bool check_dtype(const char *name, Error *err) {
    return !name || stated_set_dtype(&(Stated){0}, name) ||
           error_input(err, "--engine-dtype: expected fp32, bf16, fp16 or fp8, not '%s'", name);
}

static bool open_diagnose_job(DiagnoseJob *diagnose_job, Resources *resources,
                              const Arguments *arguments, const DiagnoseInputs *inputs,
                              const DiagnoseOptions *options, Error *err) {
    const char *ini = arguments->operands.items[0];
    Sweep *sweep = &diagnose_job->sweep;
    Filter where = {0};
    ReportSource report = {.path = inputs->observed, .where = &where};
    sweep_init(sweep, &run_settings);
    sweep_name_ini(sweep, ini);
    bool ok = flag_filter(arguments, "where", &where, err) &&
              read_scrape_rule(arguments, &report.scrapes, err) &&
              sweep_apply_arguments(sweep, arguments, err) &&
              (!inputs->traces || sweep_put(sweep, "traces", inputs->traces, err)) &&
              sweep_read(sweep, ini, err) &&
              diagnose_job_open(diagnose_job, resources, report, options, err);
    filter_free(&where);
    return ok;
}

static bool check_lengths(const DiagnoseJob jobs[2], Error *err) {
    int before = jobs[0].evidence.draft_length, after = jobs[1].evidence.draft_length;
    return before == after ||
           error_input(err,
                       "the reports show draft lengths of %d and %d (0: none); if the engine's was "
                       "the same, give it with --set draft_length=K, and else diagnose each alone",
                       before, after);
}

static void print_answer(const DiagnoseJob *jobs, int count, Format format) {
    Shift shift = {0};
    if (count == 2) {
        shift = shift_between((Period){&jobs[0].diagnosis, &jobs[0].faults.first},
                              (Period){&jobs[1].diagnosis, &jobs[1].faults.first});
    }
    if (format == FORMAT_JSON) {
        json_t *answer = count == 2 ? shift_json(&shift) : diagnosis_json(&jobs->diagnosis);
        print_json_line(answer);
        json_decref(answer);
        return;
    }
    Text out = {0};
    if (count == 2) {
        shift_write(&shift, format, &out);
    } else {
        diagnosis_write(&jobs->diagnosis, format, &out);
    }
    print_text(&out);
    text_free(&out);
}

static bool show_progress(double done, const char *label) {
    progress_show(done, label);
    return true;
}

static void show_failure(const char *message) {
    print_message("replay failed: %s", message);
}

static Status run_diagnose(const Arguments *arguments, Error *err) {
    Words faults = flag_words(arguments, "fault");
    DiagnoseOptions options = {.faults = faults.items,
                               .fault_count = faults.count,
                               .engine_dtype = flag_text(arguments, "engine-dtype", NULL),
                               .listener = {show_progress, show_failure},
                               .scan_progress = progress_bar("saving the target's states")};
    Resources resources = {.notify = print_message};
    DiagnoseInputs inputs[2] = {0};
    DiagnoseJob jobs[2] = {0};
    int count = 1;
    Format format;
    bool ok =
        flag_format(arguments, &format, err) &&
        flag_real(arguments, "near-ties", MIN_NEAR_TIES, MAX_NEAR_TIES, &options.near_ties, err) &&
        check_dtype(options.engine_dtype, err) && read_inputs(arguments, inputs, &count, err);
    for (int i = 0; ok && i < count; i++) {
        ok = open_diagnose_job(&jobs[i], &resources, arguments, &inputs[i], &options, err);
    }
    ok = ok && (count == 1 || check_lengths(jobs, err));
    for (int i = 0; ok && i < count; i++)
        ok = diagnose_job_run(&jobs[i], &resources, &options, err);
    if (ok) print_answer(jobs, count, format);
    bool faulty = ok && !jobs[count - 1].diagnosis.consistent;
    for (int i = 0; i < count; i++) {
        diagnose_job_free(&jobs[i]);
        free(inputs[i].traces);
        free(inputs[i].observed);
    }
    resources_close(&resources);
    return faulty ? STATUS_FINDING : status_of(ok, err);
}

const Command diagnose_command = {
    .name = "diagnose",
    .summary = "check an engine's acceptance against a correct drafter, and name the fault",
    .operands = "FILE.ini",
    .min_operands = 1,
    .max_operands = 1,
    WITH_FLAGS(flags),
    .details = "The ini gives the engine's model and settings, and the traces that it produced.\n"
               "They are replayed with each fault, into <output>/diagnose. A report may be:\n"
               "\n"
               "  by round    JSON with accepted_per_round; vLLM's responses with detailed\n"
               "              per-request metrics; a run that specsim stored\n"
               "  by request  vLLM's responses with summary metrics; SGLang's responses\n"
               "  totals      /metrics or the log of vLLM, llama.cpp or TensorRT-LLM; 'vllm\n"
               "              bench serve', its offline example, or 'specsim run --json'\n"
               "  the mean    SGLang's log, benchmark, /metrics or /server_info; trtllm-bench\n"
               "\n"
               "Exits with 1 if the engine (with --after, the later one) is not consistent with\n"
               "a correct drafter.\n",
    .run = run_diagnose};
