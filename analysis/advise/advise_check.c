// The error of advice against replays that it did not draw on.
#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/report.h"
#include "analysis/stats/summary.h"

#include <math.h>

// Of the scenarios with the replay's batch size, drafter and device, the one nearest in its other
// settings, and then in context. SIZE_MAX if there is none.
static size_t nearest_scenario(Pairing *pairing, size_t measured) {
    const Result *replay = &pairing->right->items[measured];
    size_t nearest = SIZE_MAX;
    double least = INFINITY;
    Partners alike = pairing_partners(pairing, measured); // if there are any, none is nearer
    for (size_t n = 0; n < (alike.count ? alike.count : pairing->left->count); n++) {
        size_t i = alike.count ? alike.items[n] : n;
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
            prediction->tokens_per_s.value * prediction->round_us.value / prediction->own_round_us;
        json_t *row = report_bare_row(replay);
        put_figure(row, "predicted_decode_tokens_per_s", predicted);
        put_figure(row, "decode_tokens_per_s", measured);
        put_figure(row, "prediction_error", predicted / measured - 1);
        return row;
    }
    return NULL;
}

// Their ids, as the keys of a new object.
static json_t *source_ids(const Advice *advice) {
    Results sources = advice_sources(advice);
    json_t *ids = json_object();
    for (size_t i = 0; i < sources.count; i++)
        json_put_bool(ids, json_text_or(sources.items[i].row, "id", ""), true);
    view_free(&sources);
    return ids;
}

static void write_error_sheet(const json_t *rows, const Results *checked, Format format,
                              Text *out) {
    json_t *fields = advice_shown_fields(checked);
    json_object_set_new(fields, "draft_length", json_null());
    Sheet sheet = {0};
    Sample errors = {0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        double error = 100 * json_real_or(row, "prediction_error", NAN);
        report_start_line(&sheet, row, fields);
        report_estimate(&sheet, "predicted tokens/s",
                        get_estimate(row, "predicted_decode_tokens_per_s"), 0, "");
        report_estimate(&sheet, "measured tokens/s", get_estimate(row, "decode_tokens_per_s"), 0,
                        "");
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
    Results examples = advice_examples(advice), checked = {0};
    Pairing pairing = pairing_new(&examples, measured, NAMES("draft_length", "context"));
    pairing_require(&pairing, "device_name");
    json_t *rows = json_array(), *used = source_ids(advice);
    for (size_t i = 0; i < measured->count; i++) {
        if (json_object_get(used, json_text_or(measured->items[i].row, "id", ""))) continue;
        size_t nearest = nearest_scenario(&pairing, i);
        if (nearest == SIZE_MAX) continue;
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
    json_decref(used);
    view_free(&examples);
    return ok;
}
