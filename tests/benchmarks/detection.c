// The detection tables of docs/results/detection.md, from the store of experiments/detection.ini:
// each bf16 run stands for an engine, and is diagnosed with the fp32 runs of its draft length.
//
//   build/benchmarks/detection results/detection [TRACES]
//
// With TRACES, each report covers only the first so many.
#include "base/words.h"
#include "sim/diagnose/diagnose_job.h"
#include "sim/spec/faults.h"

#include <stdio.h>

enum { RUNS = FAULT_COUNT + 1 }; // the correct one, then each fault that the store has

typedef struct {
    int draft_length, count;
    Hypothesis replays[RUNS];
    Observed engines[RUNS];
    Record correct;
} Panel;

static const Run *find_run(const Results *results, int draft_length, const char *dtype,
                           const char *fault) {
    for (const Result *item = results->items; item < results->items + results->count; item++) {
        if (json_int_or(item->row, "draft_length", 0) == draft_length &&
            string_equals(json_text_or(item->row, "dtype", ""), dtype) &&
            string_equals(json_text_or(item->row, "fault", ""), fault)) {
            return &item->run;
        }
    }
    return NULL;
}

static bool read_panel(Panel *panel, const Results *results, Error *err) {
    bool ok = true;
    for (int run = 0; ok && run < RUNS; run++) {
        const char *name = run ? fault_name(run - 1) : "none";
        const Run *bf16 = find_run(results, panel->draft_length, "bf16", name);
        const Run *fp32 = find_run(results, panel->draft_length, "fp32", name);
        if (run && !bf16 && !fp32) continue;
        if (!bf16 || !fp32) {
            return error_input(err, "fault = %s needs runs in bf16 and fp32 at draft_length = %d",
                               name, panel->draft_length);
        }
        Record engine = {0}, faulty = {0}, *replay = run ? &faulty : &panel->correct;
        int index = panel->count++;
        panel->replays[index] = (Hypothesis){
            .name = string_copy(name), .missed = faults_missed_share(run ? 1U << (run - 1) : 0)};
        ok = run_read(bf16, &engine, err) && run_read(fp32, replay, err) &&
             observed_add_run(&panel->engines[index], &engine, err) &&
             round_map_of_record(&panel->replays[index].rounds, replay, err);
        record_free(&engine);
        record_free(&faulty);
    }
    return ok;
}

static void panel_free(Panel *panel) {
    for (int run = 0; run < panel->count; run++) {
        free(panel->replays[run].name);
        round_map_free(&panel->replays[run].rounds);
        observed_free(&panel->engines[run]);
    }
    record_free(&panel->correct);
}

static void put_outcome(Sheet *sheet, const char *heading, const Diagnosis *diagnosis,
                        const char *truth) {
    const Candidate *first = diagnosis->ranking;
    bool listed = false, kept = false, idle = false;
    for (const Candidate *item = first; item < first + diagnosis->count; item++) {
        bool is_true = string_equals(item->hypothesis->name, truth);
        listed |= is_true;
        kept |= is_true && item->standing == STANDING_FITS;
        idle |= is_true && item->standing == STANDING_NO_EFFECT;
    }
    if (idle && diagnosis->consistent) {
        sheet_put(sheet, heading, ALIGN_LEFT, "no effect");
    } else if (diagnosis->verdict == VERDICT_NONE_OF_THESE) {
        sheet_put(sheet, heading, ALIGN_LEFT, "none of these");
    } else if (diagnosis->verdict == VERDICT_CANNOT_TELL) {
        sheet_put(sheet, heading, ALIGN_LEFT, "cannot tell%s%s",
                  diagnosis->consistent ? "" : ", alarm", listed && !kept ? ", TRUTH DROPPED" : "");
    } else if (diagnosis->consistent) {
        sheet_put(sheet, heading, ALIGN_LEFT, kept ? "cleared" : "missed");
    } else {
        sheet_put(sheet, heading, ALIGN_LEFT, kept ? "named" : "MISNAMED");
    }
}

// The catalogue without the true fault, as for a bug that nobody has met yet.
static void put_unknown(Sheet *sheet, const char *heading, const Panel *panel,
                        const Evidence *evidence, int run) {
    Hypothesis others[RUNS];
    size_t count = 0;
    for (int i = 0; i < panel->count; i++) {
        if (i != run) others[count++] = panel->replays[i];
    }
    Diagnosis diagnosis;
    diagnose(&diagnosis, evidence, others, count,
             (DiagnosisOptions){.near_ties = DEFAULT_NEAR_TIES});
    put_outcome(sheet, heading, &diagnosis, panel->replays[run].name);
    diagnosis_free(&diagnosis);
}

static void put_effect(Sheet *sheet, const Diagnosis *diagnosis, const Hypothesis *truth) {
    for (size_t i = 0; i < diagnosis->count; i++) {
        const Candidate *item = &diagnosis->ranking[i];
        if (item->hypothesis != truth) continue;
        sheet_put(sheet, "change", ALIGN_RIGHT, "%+.2f%%", 100 * item->cost);
        sheet_put(sheet, "rounds changed", ALIGN_RIGHT, "%.1f%%", 100 * item->footprint);
        sheet_put(sheet, "bf16 differs", ALIGN_RIGHT, "%.2f%%", 100 * item->distance);
    }
}

static bool add_row(Sheet *sheet, const Panel *panel, int run, size_t traces, Error *err) {
    const Table *table = record_table(&panel->correct, "traces");
    Served served = {.ids = table_texts(table, "id"),
                     .output_tokens = table_ints(table, "output_tokens"),
                     .prompt_tokens = table_ints(table, "prompt_tokens"),
                     .count = table->rows,
                     .draft_length = panel->draft_length};
    Observed some = panel->engines[run];
    if (traces < some.count) some.count = traces;
    Evidence evidence = {0};
    bool ok = evidence_gather(&evidence, &some, &served, err);
    sheet_add_row(sheet);
    sheet_put(sheet, "fault", ALIGN_LEFT, "%s", panel->replays[run].name);
    for (int detail = DETAIL_ROUNDS; ok && detail >= DETAIL_POSITIONS; detail--) {
        Diagnosis diagnosis;
        evidence.detail = (Detail)detail;
        diagnose(&diagnosis, &evidence, panel->replays, (size_t)panel->count,
                 (DiagnosisOptions){.near_ties = DEFAULT_NEAR_TIES});
        if (detail == DETAIL_ROUNDS) put_effect(sheet, &diagnosis, &panel->replays[run]);
        put_outcome(sheet, detail_name(evidence.detail), &diagnosis, panel->replays[run].name);
        char *heading = string_format("%s, unlisted", detail_name(evidence.detail));
        if (run && detail != DETAIL_REQUESTS) {
            put_unknown(sheet, heading, panel, &evidence, run);
        }
        free(heading);
        diagnosis_free(&diagnosis);
    }
    evidence_free(&evidence);
    return ok;
}

static bool write_table(const Results *results, int draft_length, size_t traces, Text *out,
                        Error *err) {
    Panel panel = {.draft_length = draft_length};
    Sheet sheet = {0};
    bool ok = read_panel(&panel, results, err);
    for (int run = 0; ok && run < panel.count; run++)
        ok = add_row(&sheet, &panel, run, traces, err);
    if (ok) text_printf(out, "draft_length = %d\n\n", draft_length);
    if (ok) sheet_write(&sheet, FORMAT_MARKDOWN, out);
    sheet_free(&sheet);
    panel_free(&panel);
    return ok;
}

int main(int argc, char **argv) {
    Error err = {0};
    Results results = {0};
    Text out = {0};
    int64_t traces = INT32_MAX;
    bool ok = (argc == 2 || argc == 3 || error_input(&err, "usage: detection STORE [TRACES]")) &&
              (argc == 2 || parse_int(argv[2], 1, INT32_MAX, &traces, &err)) &&
              results_load(&results, argv[1], (BuildChoice){0}, &err);
    bool has_length[MAX_DRAFT_LENGTH + 1] = {false};
    for (size_t i = 0; i < results.count; i++) {
        int64_t length = json_int_or(results.items[i].row, "draft_length", 0);
        if (length > 0 && length <= MAX_DRAFT_LENGTH) has_length[length] = true;
    }
    for (int length = MAX_DRAFT_LENGTH; ok && length > 0; length--) {
        ok = !has_length[length] || write_table(&results, length, (size_t)traces, &out, &err);
    }
    fputs(text_string(&out), stdout);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    text_free(&out);
    results_free(&results);
    return ok ? 0 : (int)err.kind;
}
