#include "analysis/observed/shift.h"
#include "base/file.h"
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
     .help = "what the engine reported; by default, the traces' accepted_per_round"},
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

static bool open_diagnose_job(DiagnoseJob *diagnose_job, Resources *resources,
                              const Arguments *arguments, const DiagnoseInputs *inputs,
                              Error *err) {
    const char *ini = arguments->operands.items[0];
    Sweep *sweep = &diagnose_job->sweep;
    Filter where = {0};
    sweep_init(sweep, &run_settings);
    sweep_name_ini(sweep, ini);
    bool ok = flag_filter(arguments, "where", &where, err) &&
              sweep_apply_arguments(sweep, arguments, err) &&
              (!inputs->traces || sweep_put(sweep, "traces", inputs->traces, err)) &&
              sweep_read(sweep, ini, err) &&
              diagnose_job_open(diagnose_job, resources, inputs->observed, &where, err);
    filter_free(&where);
    return ok;
}

static bool check_lengths(const DiagnoseJob inquiries[2], Error *err) {
    int before = inquiries[0].evidence.draft_length, after = inquiries[1].evidence.draft_length;
    return before == after ||
           error_input(err,
                       "the reports show draft lengths of %d and %d (0: none); if the engine's was "
                       "the same, give it with --set draft_length=K, and else diagnose each alone",
                       before, after);
}

static void print_answer(const DiagnoseJob *inquiries, int count, Format format) {
    Shift shift = {0};
    if (count == 2) {
        shift = shift_between((Period){&inquiries[0].diagnosis, &inquiries[0].correct},
                              (Period){&inquiries[1].diagnosis, &inquiries[1].correct});
    }
    if (format == FORMAT_JSON) {
        json_t *answer = count == 2 ? shift_json(&shift) : diagnosis_json(&inquiries->diagnosis);
        print_json_line(answer);
        json_decref(answer);
        return;
    }
    Text out = {0};
    if (count == 2) {
        shift_write(&shift, format, &out);
    } else {
        diagnosis_write(&inquiries->diagnosis, format, &out);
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
                               .near_ties = DEFAULT_NEAR_TIES,
                               .listener = {show_progress, show_failure},
                               .scan_progress = progress_bar("saving the target's states")};
    Resources resources = {.notify = print_message};
    DiagnoseInputs inputs[2] = {0};
    DiagnoseJob inquiries[2] = {0};
    int count = 1;
    Format format;
    bool ok =
        flag_format(arguments, &format, err) &&
        flag_real(arguments, "near-ties", MIN_NEAR_TIES, MAX_NEAR_TIES, &options.near_ties, err) &&
        read_inputs(arguments, inputs, &count, err);
    for (int i = 0; ok && i < count; i++) {
        ok = open_diagnose_job(&inquiries[i], &resources, arguments, &inputs[i], err);
    }
    ok = ok && (count == 1 || check_lengths(inquiries, err));
    for (int i = 0; ok && i < count; i++)
        ok = diagnose_job_run(&inquiries[i], &resources, &options, err);
    if (ok) print_answer(inquiries, count, format);
    bool faulty = ok && !inquiries[count - 1].diagnosis.consistent;
    for (int i = 0; i < count; i++) {
        diagnose_job_free(&inquiries[i]);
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
               "  by request  vLLM's responses with summary metrics; SGLang's meta_info\n"
               "  totals      vLLM's /metrics, its log, or the output of 'vllm bench serve' or\n"
               "              its offline example; a line of 'specsim run --json'\n"
               "  the mean    SGLang's log or benchmark output\n"
               "\n"
               "Exits with 1 if the engine (with --after, the later one) is not consistent with\n"
               "a correct drafter.\n",
    .run = run_diagnose};
