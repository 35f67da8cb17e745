#include "base/words.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"
#include "sim/diagnose/engine_report.h"
#include "sim/diagnose/narrate.h"

static const Flag flags[] = {
    {.name = "trace",
     .value = "ID",
     .help = "the trace to show; by default the first, or the first on which two runs part"},
    {.name = "against",
     .value = "NAME=VALUE",
     .repeatable = true,
     .help = "compare with a second run that differs in this setting"},
    {.name = "observed",
     .value = "FILE",
     .help = "compare with an engine's accepted counts per round; may be the traces' file"},
    SET_FLAG,
    {.name = "rows", .help = "list each draft with the position, slot and length of its row"},
    JSON_FLAG,
};

// One run of the one or two that are explained.
typedef struct {
    json_t *point;
    Text label;
    Resources resources;
    Job job;
    RoundLog *round_logs; // by trace; those that were not run are empty
} Side;

typedef struct {
    Side sides[2];
    int count;
    size_t traces;
    Evidence engine; // with --observed
} Runs;

static bool read_second_point(const Arguments *arguments, Runs *runs, Error *err) {
    Words changes = flag_words(arguments, "against");
    Sweep sweep = {0};
    bool ok =
        sweep_from_arguments(&sweep, &run_settings, arguments->operands.items[0], arguments, err);
    for (size_t i = 0; ok && i < changes.count; i++) {
        ok = sweep_set(&sweep, changes.items[i], err) || error_prefix(err, "--against");
    }
    if (ok) runs->sides[runs->count++].point = sweep_only_point(&sweep, err);
    sweep_free(&sweep);
    return ok && runs->sides[1].point;
}

// The replay follows what the report states, unless the settings say otherwise.
static bool read_engine(const char *path, Runs *runs, Sweep *sweep, Error *err) {
    Evidence *engine = &runs->engine;
    if (!sweep_put(sweep, "mode", "replay", err) ||
        !engine_report_gather(engine, (ReportSource){.path = path}, sweep,
                              &runs->sides[0].resources, err)) {
        return false;
    }
    if (!engine->rounds.cells) {
        return error_input(
            err, "%s: the report does not list every request's rounds; 'specsim diagnose' takes it",
            path);
    }
    return !engine->stated.engine || sweep_states(sweep, "engine") ||
           sweep_put(sweep, "engine", engine->stated.engine, err);
}

static bool read_points(const Arguments *arguments, Runs *runs, Error *err) {
    Sweep sweep = {0};
    bool against = flag_given(arguments, "against");
    bool ok =
        sweep_from_arguments(&sweep, &run_settings, arguments->operands.items[0], arguments, err);
    const char *observed = flag_text(arguments, "observed", NULL);
    runs->sides[0].resources.notify = print_message;
    if (ok && observed) {
        ok = against ? error_input(err, "give --against or --observed, not both")
                     : read_engine(observed, runs, &sweep, err);
    }
    if (ok && !against && !observed && sweep_size(&sweep) == 2) {
        for (; runs->count < 2; runs->count++) {
            runs->sides[runs->count].point = sweep_point(&sweep, (size_t)runs->count);
        }
    } else if (ok) {
        runs->sides[runs->count++].point = sweep_only_point(&sweep, err);
        ok = runs->sides[0].point && (!against || read_second_point(arguments, runs, err));
    }
    sweep_free(&sweep);
    return ok;
}

// By the settings in which the two differ.
static bool label_sides(Side sides[2], Error *err) {
    for (size_t i = 0; i < run_settings.count; i++) {
        const char *name = run_settings.rows[i].name;
        const json_t *values[] = {json_object_get(sides[0].point, name),
                                  json_object_get(sides[1].point, name)};
        for (int side = 0; side < 2 && !json_equal(values[0], values[1]); side++) {
            text_printf(&sides[side].label, "%s%s=", sides[side].label.length ? " " : "", name);
            value_append(&sides[side].label, values[side]);
        }
    }
    return sides[0].label.length || error_input(err, "the two runs have the same settings");
}

static bool open_runs(Runs *runs, Error *err) {
    for (Side *side = runs->sides; side < runs->sides + runs->count; side++) {
        if (side > runs->sides) { // its taps may be others
            side->resources.notify = print_message;
            text_append(&side->resources.told, text_string(&runs->sides[0].resources.told));
        }
        if (!resources_open(&side->resources, side->point, &side->job, err)) return false;
        if (!side->job.traces) return error_input(err, "the setting traces = FILE is missing");
        if (!string_equals(side->resources.traces_digest.hex,
                           runs->sides[0].resources.traces_digest.hex)) {
            return error_input(err, "the two runs have different traces");
        }
        runs->traces = side->job.traces->count;
        side->round_logs = NEW(RoundLog, runs->traces);
        side->job.progress = progress_bar("replaying");
    }
    return true;
}

static bool find_trace(const TraceSet *traces, const char *id, size_t *index, Error *err) {
    Nearest nearest = {.word = id};
    for (*index = 0; *index < traces->count; ++*index) {
        if (string_equals(traces->items[*index].id, id)) return true;
        nearest_offer(&nearest, traces->items[*index].id);
    }
    error_set(err, ERROR_INPUT, "%s: none of the %zu selected traces has the id '%s'", traces->path,
              traces->count, id);
    nearest_suggest(&nearest, "", err);
    return false;
}

// A trace runs alone, which is quick, unless its neighbours matter or saved states cover them all.
static bool runs_alone(const Runs *runs) {
    for (const Side *side = runs->sides; side < runs->sides + runs->count; side++) {
        if (job_depends_on_batch(&side->job) || side->job.engine.states) return false;
    }
    return true;
}

static bool run_trace(Runs *runs, size_t trace, Error *err) {
    bool alone = runs_alone(runs);
    size_t first = alone ? trace : 0, count = alone ? 1 : runs->traces;
    for (Side *side = runs->sides; side < runs->sides + runs->count; side++) {
        if (side->round_logs[trace].id) continue;
        if (!round_logs_run(&side->job, first, count, side->round_logs + first, err)) return false;
    }
    return true;
}

// Leaves `trace` at the first on which the runs part, or else at the first of all.
static bool find_parting(Runs *runs, bool compare_slots, size_t *trace, Error *err) {
    const Evidence *engine = &runs->engine;
    size_t first = 0, tried = 0;
    for (*trace = 0; *trace < runs->traces; ++*trace) {
        if (engine->included && !engine->included[*trace]) continue;
        if (!tried++) first = *trace;
        if (!run_trace(runs, *trace, err)) return false;
        const RoundLog *own = &runs->sides[0].round_logs[*trace];
        bool parts = engine->included
                         ? round_log_departure(own, &engine->rounds, *trace).round != NEVER_PARTS
                         : parting_found(round_logs_part(own, &runs->sides[1].round_logs[*trace],
                                                         compare_slots));
        if (parts) return true;
    }
    print_message("the runs part on none of the %zu traces", tried);
    *trace = first;
    return true;
}

static void print_trace(const Runs *runs, size_t trace, Narrator narrator) {
    const Side *sides = runs->sides;
    Error why = {0};
    Tokenizer *tokenizer = tokenizer_open(json_text_or(sides[0].point, "model", ""), &why);
    if (!tokenizer) print_message("showing token ids: %s", why.message);
    narrator.tokenizer = tokenizer;
    Text out = {0};
    if (runs->engine.included) {
        const RoundLog *replay = &sides[0].round_logs[trace];
        narrate_departure(&narrator, replay,
                          round_log_departure(replay, &runs->engine.rounds, trace), &out);
    } else if (runs->count == 1) {
        narrate_rounds(&narrator, &sides[0].round_logs[trace], &out);
    } else {
        const RoundLog *const round_logs[] = {&sides[0].round_logs[trace],
                                              &sides[1].round_logs[trace]};
        const char *const labels[] = {sides[0].label.data, sides[1].label.data};
        narrate_parting(&narrator, round_logs, labels, &out);
    }
    print_text(&out);
    text_free(&out);
    tokenizer_close(tokenizer);
}

static void runs_free(Runs *runs) {
    evidence_free(&runs->engine);
    for (Side *side = runs->sides; side < runs->sides + COUNT_OF(runs->sides); side++) {
        for (size_t i = 0; side->round_logs && i < runs->traces; i++)
            round_log_free(&side->round_logs[i]);
        free(side->round_logs);
        resources_close(&side->resources);
        text_free(&side->label);
        json_decref(side->point);
    }
}

static Status explain(const Arguments *arguments, Error *err) {
    Runs runs = {0};
    Narrator narrator = {.with_rows = flag_given(arguments, "rows")};
    const char *id = flag_text(arguments, "trace", NULL);
    size_t trace = 0;
    bool ok = flag_format(arguments, &narrator.format, err) && read_points(arguments, &runs, err) &&
              (runs.count == 1 || label_sides(runs.sides, err)) && open_runs(&runs, err) &&
              (!id || find_trace(runs.sides[0].job.traces, id, &trace, err));
    narrator.compare_slots = runs_alone(&runs);
    const bool *reported = runs.engine.included;
    if (ok && id && reported && !reported[trace]) {
        ok = error_input(err, "the report has no rounds that add up to the trace '%s'", id);
    }
    if (ok && (runs.count == 2 || reported) && !id)
        ok = find_parting(&runs, narrator.compare_slots, &trace, err);
    ok = ok && run_trace(&runs, trace, err);
    if (ok) print_trace(&runs, trace, narrator);
    runs_free(&runs);
    return status_of(ok, err);
}

const Command explain_command = {
    .name = "explain",
    .summary = "show one trace round by round, or where two runs part on it",
    .operands = "FILE.ini",
    .min_operands = 1,
    .max_operands = 1,
    WITH_FLAGS(flags),
    .details = "With one run, lists every round with its drafts, accepted (+) or rejected (-).\n"
               "With two, from --against or a sweep of two points, shows the first rounds in\n"
               "which the drafter's rows, the drafts and the emitted tokens differ.\n"
               "With --observed, shows the first round in which an engine leaves the replay.\n"
               "\n"
               "  specsim explain my.ini --against fault=padded_stale\n",
    .run = explain};
