// Advice as JSON and as tables, and its error against replays.
#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/report.h"
#include "analysis/stats/summary.h"

#include <math.h>

static Results examples_of(const Advice *advice) {
    Results view = {0};
    for (size_t i = 0; i < advice->count; i++)
        view_add(&view, scenario_example(&advice->scenarios[i]));
    return view;
}

static Results sources_of(const Advice *advice) {
    Results view = {0};

    for (size_t i = 0; i <= advice->count; i++) {
        const Results *runs = i < advice->count ? &advice->scenarios[i].timed : &advice->acceptance;
        for (size_t j = 0; j < runs->count; j++) view_add(&view, &runs->items[j]);
    }
    view_drop_duplicates(&view);
    return view;
}

static json_t *prediction_row(const Scenario *scenario, size_t index) {
    const Prediction *prediction = &scenario->predictions[index];
    const Result *example = scenario_example(scenario);
    json_t *row = report_bare_row(example);
    json_object_del(row, "id"); // it is no run
    json_object_del(row, "pairing_key");
    json_put_text(row, "kind", "prediction");
    json_put_int(row, "draft_length", prediction->draft_length);
    json_put_bool(row, "best", index == scenario->best);
    json_put_bool(row, "interpolated", prediction->interpolated);
    put_figure(row, "host_overhead_us", scenario->host_overhead_us);
    put_figure(row, "mean_batch", prediction->batch);
    put_figure(row, "mean_context", json_real_or(example->row, "mean_context", NAN));
    put_figure(row, "tokens_per_round", prediction->tokens_per_round);
    put_figure(row, "predicted_round_us", prediction->round_us + scenario->host_overhead_us);
    put_figure(row, "predicted_decode_tokens_per_s", prediction->tokens_per_s);
    put_figure(row, "predicted_speedup", prediction->speedup);
    return row;
}

static void put_number(Sheet *sheet, const char *heading, const json_t *row, const char *figure,
                       int decimals) {
    report_estimate(sheet, heading, get_estimate(row, figure), decimals, "");
}

// The batch size first, and then whatever else varies.
static json_t *shown_fields(const Results *results) {
    json_t *fields = json_pack("{sn}", "batch_size");
    json_object_update_new(fields, varying_fields(results));
    json_object_del(fields, "draft_length");
    return fields;
}

static void write_sheet(const Advice *advice, const json_t *rows, bool every_length, Format format,
                        Text *out) {
    Results examples = examples_of(advice);
    json_t *fields = shown_fields(&examples);
    Sheet sheet = {0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        report_start_line(&sheet, row, fields);
        put_number(&sheet, "mean context", row, "mean_context", 0);
        put_number(&sheet, every_length ? "draft length" : "best draft length", row, "draft_length",
                   0);
        put_number(&sheet, "tokens/round", row, "tokens_per_round", 2);
        put_number(&sheet, "round us", row, "predicted_round_us", 0);
        put_number(&sheet, "predicted tokens/s", row, "predicted_decode_tokens_per_s", 0);
        put_number(&sheet, "predicted speed-up", row, "predicted_speedup", 2);
        bool best = every_length && json_is_true(json_object_get(row, "best"));
        bool interpolated = json_is_true(json_object_get(row, "interpolated"));
        sheet_put(&sheet, "note", ALIGN_LEFT, "%s%s%s", best ? "best" : "",
                  best && interpolated ? ", " : "", interpolated ? "time interpolated" : "");
    }
    sheet_write(&sheet, format, out);
    sheet_free(&sheet);
    json_decref(fields);
    view_free(&examples);
}

// Nothing ties the two models together, so the reader has to see both.
static void write_origin(const Advice *advice, Format format, Text *out) {
    const json_t *source = advice->acceptance.items[0].row;
    const char *timed = json_text_or(scenario_example(&advice->scenarios[0])->row, "model", "");
    for (size_t i = 1; i < advice->count; i++) {
        if (!results_share(scenario_example(&advice->scenarios[0]),
                           scenario_example(&advice->scenarios[i]), "model"))
            timed = "each row's model";
    }
    note_write(out, format, "These are predictions for decoding, not measurements.");
    note_write(out, format, "Acceptance is from a %s of %s on %s.",
               json_text_or(source, "mode", "run"), json_text_or(source, "model", "a model"),
               json_text_or(source, "traces", "traces"));
    note_write(out, format, "Step times are measured on %s, plus %g us of host overhead a step.",
               timed, advice->scenarios[0].host_overhead_us);
}

static void write_notes(const Advice *advice, Format format, Text *out) {
    write_origin(advice, format, out);
    size_t at_the_edge = 0, without_plain = 0, scaled = 0;
    for (size_t i = 0; i < advice->count; i++) {
        const Scenario *scenario = &advice->scenarios[i];
        at_the_edge += scenario->best + 1 == scenario->count;
        without_plain += scenario->predictions[0].draft_length > 0;
        scaled +=
            json_object_get(scenario_example(scenario)->row, "estimated_full_round_us") != NULL;
    }
    if (at_the_edge) {
        note_write(
            out, format,
            "In %zu of %zu cases the best is the longest draft given; a longer one may be better.",
            at_the_edge, advice->count);
    }
    if (without_plain)
        note_write(out, format, "A speed-up needs a timed run with draft_length = 0.");
    if (scaled)
        note_write(out, format, "Times of runs with fewer layers are estimates at full depth.");
    Results sources = sources_of(advice);
    report_notes(&sources, format, out);
    view_free(&sources);
}

void advice_write(const Advice *advice, Format format, bool every_length, Text *out) {
    json_t *rows = json_array();
    for (size_t i = 0; i < advice->count; i++) {
        const Scenario *scenario = &advice->scenarios[i];
        for (size_t j = 0; j < scenario->count; j++) {
            if (every_length || j == scenario->best)
                json_array_append_new(rows, prediction_row(scenario, j));
        }
    }
    if (format_is_for_programs(format)) {
        objects_write(rows, format, out);
    } else {
        write_sheet(advice, rows, every_length, format, out);
        write_notes(advice, format, out);
    }
    json_decref(rows);
}

// Of the scenarios with the replay's batch size, drafter and device, the one nearest in its other
// settings, and then in context. SIZE_MAX if there is none.
static size_t nearest_scenario(const Pairing *pairing, size_t measured) {
    const Result *replay = &pairing->right->items[measured];
    size_t nearest = SIZE_MAX;
    double least = INFINITY;
    for (size_t i = 0; i < pairing->left->count; i++) {
        const Result *example = &pairing->left->items[i];
        if (!results_share(example, replay, "device_name") ||
            !(results_share(example, replay, "drafter") || result_ignores(replay, "drafter")) ||
            json_int_or(example->row, "batch_size", 0) !=
                json_int_or(replay->row, "batch_size", 0)) {
            continue;
        }
        double a = json_real_or(example->row, "mean_context", 1),
               b = json_real_or(replay->row, "mean_context", 1);
        double distance =
            (double)pairing_distance(pairing, i, measured, NULL) + fabs(a - b) / (a + b);
        if (distance >= least) continue;
        least = distance;
        nearest = i;
    }
    return nearest;
}

// NULL where the scenario has no prediction for the replay's draft length.
static json_t *error_row(const Scenario *scenario, const Result *replay) {
    double measured = json_real_or(replay->row, "estimated_full_decode_tokens_per_s",
                                   json_real_or(replay->row, "decode_tokens_per_s", NAN));
    for (size_t i = 0; isfinite(measured) && i < scenario->count; i++) {
        const Prediction *prediction = &scenario->predictions[i];
        if (prediction->draft_length != json_int_or(replay->row, "draft_length", -1)) continue;
        // The replay had no serving engine around it.
        double predicted =
            prediction->tokens_per_s * (1 + scenario->host_overhead_us / prediction->round_us);
        json_t *row = report_bare_row(replay);
        put_figure(row, "predicted_decode_tokens_per_s", predicted);
        put_figure(row, "decode_tokens_per_s", measured);
        put_figure(row, "prediction_error", predicted / measured - 1);
        return row;
    }
    return NULL;
}

static bool is_among(const Result *result, const Results *results) {
    for (size_t i = 0; i < results->count; i++) {
        if (results_share(result, &results->items[i], "id")) return true;
    }
    return false;
}

static void write_error_sheet(const json_t *rows, const Results *checked, Format format,
                              Text *out) {
    json_t *fields = shown_fields(checked);
    json_object_set_new(fields, "draft_length", json_null());
    Sheet sheet = {0};
    Sample errors = {0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        double error = 100 * json_real_or(row, "prediction_error", NAN);
        report_start_line(&sheet, row, fields);
        put_number(&sheet, "predicted tokens/s", row, "predicted_decode_tokens_per_s", 0);
        put_number(&sheet, "measured tokens/s", row, "decode_tokens_per_s", 0);
        sheet_put(&sheet, "error", ALIGN_RIGHT, "%+.1f%%", error);
        sample_add(&errors, fabs(error));
    }
    sheet_write(&sheet, format, out);
    note_write(out, format,
               "Over %zu replays that the advice did not use, it is off by %.1f%% on average and "
               "%.1f%% at most.",
               errors.count, sample_mean(&errors), sample_quantile(&errors, 1));
    report_notes(checked, format, out);
    sample_free(&errors);
    sheet_free(&sheet);
    json_decref(fields);
}

bool advice_write_errors(const Advice *advice, const Results *measured, Format format, Text *out,
                         Error *err) {
    Results examples = examples_of(advice), sources = sources_of(advice), checked = {0};
    Pairing pairing = pairing_new(&examples, measured, NAMES("draft_length", "context"));
    json_t *rows = json_array();
    for (size_t i = 0; i < measured->count; i++) {
        size_t nearest = nearest_scenario(&pairing, i);
        if (nearest == SIZE_MAX || is_among(&measured->items[i], &sources)) continue;
        json_t *row = error_row(&advice->scenarios[nearest], &measured->items[i]);
        if (!row) continue;
        json_array_append_new(rows, row);
        view_add(&checked, &measured->items[i]);
    }
    bool ok =
        checked.count > 0 ||
        error_input(err, "no replay to check against: it must be new to the advice, on the same "
                         "device, at a batch size and draft length that the advice covers");
    if (ok && format_is_for_programs(format)) objects_write(rows, format, out);
    if (ok && !format_is_for_programs(format)) write_error_sheet(rows, &checked, format, out);
    json_decref(rows);
    pairing_free(&pairing);
    view_free(&checked);
    view_free(&sources);
    view_free(&examples);
    return ok;
}
