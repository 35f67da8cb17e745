#include "analysis/export/export.h"

#include "analysis/compare/pairing.h"
#include "analysis/stats/summary.h"
#include "base/clock.h"
#include "base/io/sheet.h"

#include <math.h>

enum { PROCESS = 1, STEP_TRACK = 1, PHASE_TRACK = 2 };
// Times are rounded to eighths of a microsecond, which decimals, doubles and the viewer's whole
// nanoseconds all hold exactly. So neighbours never overlap, which would make it drop one.
#define TICKS_PER_US 8

static const struct {
    const char *column, *in_decode, *in_prefill;
} phases[] = {{"draft_us", "draft", "draft"},
              {"verify_us", "verify", "target"},
              {"accept_us", "accept", "accept"},
              {"catch_up_us", "catch-up", "drafter"}};
static const char *const step_details[] = {
    "requests", "tokens", "rows", "padding_rows", "filler_rows", "host_wait_us", "context_tokens"};
static const char *const step_counters[] = {"requests", "tokens"};

typedef struct {
    FILE *file;
    size_t events;
    double free_from[PHASE_TRACK + 1]; // on each track
} Timeline;

static double ticked(double microseconds) {
    return round(microseconds * TICKS_PER_US) / TICKS_PER_US;
}

static double number_at(const Table *table, const char *column, size_t row) {
    return column_number(table_column(table, column), row);
}

static double time_at(const Table *table, const char *seconds_column, size_t row) {
    return ticked(MICROSECONDS_PER_SECOND * number_at(table, seconds_column, row));
}

static const char *text_at(const Table *table, const char *column, size_t row) {
    char **texts = table_texts(table, column);
    return texts && texts[row] ? texts[row] : "";
}

// Takes over the event.
static void emit(Timeline *timeline, const char *type, const char *name, json_t *event) {
    json_put_text(event, "ph", type);
    json_put_text(event, "name", name);
    json_put_int(event, "pid", PROCESS);
    fputs(timeline->events++ ? ",\n" : "\n", timeline->file);
    json_dumpf(event, timeline->file, JSON_COMPACT);
    json_decref(event);
}

static void emit_name(Timeline *timeline, const char *of, int track, const char *name) {
    emit(timeline, "M", of, json_pack("{si s{ss}}", "tid", track, "args", "name", name));
}

// Takes over `details`, which may be NULL.
static void emit_slice(Timeline *timeline, int track, const char *name, double start,
                       double duration, json_t *details) {
    double end = ticked(start + duration);
    start = fmax(start, timeline->free_from[track]);
    timeline->free_from[track] = end = fmax(start, end);
    emit(timeline, "X", name,
         json_pack("{si sf sf so*}", "tid", track, "ts", start, "dur", end - start, "args",
                   details));
}

static void emit_step(Timeline *timeline, const Table *steps, size_t row) {
    double start = time_at(steps, "start_s", row), total = number_at(steps, "total_us", row);
    if (!isfinite(start + total)) return;
    const char *kind = text_at(steps, "kind", row);
    json_t *details = json_pack("{sI}", "step", (json_int_t)row);
    for (size_t i = 0; i < COUNT_OF(step_details); i++)
        put_figure(details, step_details[i], number_at(steps, step_details[i], row));
    emit_slice(timeline, STEP_TRACK, kind, start, total, details);
    for (size_t i = 0; i < COUNT_OF(step_counters); i++) {
        double count = number_at(steps, step_counters[i], row);
        if (!isfinite(count)) continue;
        emit(timeline, "C", step_counters[i],
             json_pack("{sf s{sf}}", "ts", start, "args", "per step", count));
    }
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        double duration = number_at(steps, phases[i].column, row);
        if (!(duration > 0 && isfinite(duration))) continue;
        const char *name =
            string_equals(kind, "prefill") ? phases[i].in_prefill : phases[i].in_decode;
        emit_slice(timeline, PHASE_TRACK, name, start, duration, NULL);
        start = timeline->free_from[PHASE_TRACK];
    }
}

static void emit_span(Timeline *timeline, const Table *traces, size_t row, const char *name,
                      const char *from, const char *to) {
    double times[] = {time_at(traces, from, row), time_at(traces, to, row)};
    if (!isfinite(times[0] + times[1]) || times[1] <= times[0]) return;
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        json_t *event = json_pack("{ss sI si sf}", "cat", "request", "id", (json_int_t)row + 1,
                                  "tid", STEP_TRACK, "ts", times[i]);
        json_t *details = json_object();
        json_put_text(details, "id", text_at(traces, "id", row));
        json_put_text(details, "category", text_at(traces, "category", row));
        json_object_set_new(event, "args", details);
        emit(timeline, i ? "e" : "b", name, event);
    }
}

static char *run_title(const Export *export, const Exported *item) {
    Text title = {0};
    const json_t *row = item->result->row, *labels = json_object_get(row, "labels");
    result_describe(item->result, export->fields, &title);
    text_printf(&title, " on %s", json_text_or(row, "device_name", "an unknown device"));
    if (json_array_size(labels)) {
        text_append(&title, " (");
        value_write(&title, labels);
        text_append(&title, ")");
    }
    return text_take(&title);
}

static void write_provenance(const Exported *item, FILE *file) {
    json_t *about = json_object();
    json_object_set(about, "id", json_object_get(item->run->identity, "id"));
    json_object_set(about, "labels", json_object_get(item->result->row, "labels"));
    json_object_set(about, "settings", item->run->settings);
    json_object_set(about, "provenance", item->run->provenance);
    json_dumpf(about, file, JSON_REAL_PRECISION(REAL_DIGITS));
    json_decref(about);
}

bool has_timeline(const Exported *item) {
    return json_object_get(item->run->summary, "tokens_per_s") != NULL;
}

bool export_timeline(const Export *export, const Exported *item, FILE *file, Error *err) {
    Record record;
    bool ok = run_read(item->run, &record, err);
    if (ok) {
        const Table *steps = record_table(&record, "steps"),
                    *traces = record_table(&record, "traces");
        Timeline timeline = {.file = file};
        char *title = run_title(export, item);
        fputs("{\"traceEvents\": [", file);
        emit_name(&timeline, "process_name", STEP_TRACK, title);
        emit_name(&timeline, "thread_name", STEP_TRACK, "steps (host clock)");
        emit_name(&timeline, "thread_name", PHASE_TRACK, "phases (device clock, laid end to end)");
        for (size_t i = 0; steps && i < steps->rows; i++) emit_step(&timeline, steps, i);
        for (size_t i = 0; traces && i < traces->rows; i++) {
            emit_span(&timeline, traces, i, "to first token", "arrival_s", "first_token_s");
            emit_span(&timeline, traces, i, "decoding", "first_token_s", "finish_s");
        }
        fputs("\n],\n\"otherData\": ", file);
        write_provenance(item, file);
        fputs("}\n", file);
        free(title);
    }
    record_free(&record);
    return ok;
}
