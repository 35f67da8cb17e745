// Advice as JSON and as tables.
#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"
#include "analysis/report/report.h"
#include "analysis/stats/summary.h"
#include "base/file.h"

#include <math.h>

enum { MAX_DEPLOYMENTS_SHOWN = 8 };
#define MAX_TRUSTED_FIT_ERROR 0.1

static bool has_target(const Advice *advice) {
    return !isnan(advice->options->tpot_ms) || !isnan(advice->options->ttft_ms);
}

static const char *model_of(const Result *run) {
    return json_text_or(run->row, "model", "a model");
}

// Random weights have a hash of their own, so for them the checkpoint's place has to tell.
static bool models_differ(const Scenario *scenario) {
    const Result *timed = scenario_example(scenario), *source = scenario->acceptance;
    if (results_share(timed, source, "model_hash")) return false;
    if (!row_has_label(timed->row, "synthetic")) return true;
    char *config = path_join(model_of(source), "config.json");
    bool same = results_share(timed, source, "model") || string_equals(model_of(timed), config);
    free(config);
    return !same;
}

static void list_warnings(const Advice *advice, const Scenario *scenario, json_t *row) {
    const Calibration *calibration = advice->options->calibration;
    if (models_differ(scenario)) {
        row_warn(row,
                 "acceptance and times come from different models, %.150s and %.150s; the advice "
                 "holds only if they have one shape and one drafter",
                 model_of(scenario->acceptance), model_of(scenario_example(scenario)));
    }
    if (calibration && calibration->fit_error > MAX_TRUSTED_FIT_ERROR) {
        row_warn(row, "the calibration misses a measured step by %.0f%%: was the same model timed?",
                 100 * calibration->fit_error);
    }
    if (calibration && !calibration->lengths_differ) {
        row_warn(row, "the engine's steps all have one draft length, so its cost for each draft is "
                      "unknown; add a step at another");
    }
}

static void put_engine(json_t *row, const Advice *advice, const Scenario *scenario) {
    const Calibration *calibration = advice->options->calibration;
    put_figure(row, "host_overhead_us", scenario->cost.step_us);
    if (calibration) {
        put_figure(row, "calibration_scale", calibration->cost.scale);
        put_figure(row, "calibration_step_us", calibration->cost.step_us);
        put_figure(row, "calibration_draft_us", calibration->cost.draft_us);
        put_figure(row, "calibration_fit_error", calibration->fit_error);
        put_figure(row, "calibration_held_out_error", calibration->held_out_error);
    }
    const Deployment *deployment = &advice->deployments[scenario->deployment];
    if (deployment->vllm_args) json_put_text(row, "vllm_args", deployment->vllm_args);
    if (deployment->sglang_args) json_put_text(row, "sglang_args", deployment->sglang_args);
    if (deployment->sglang_adaptive_config)
        json_put_text(row, "sglang_adaptive_config", deployment->sglang_adaptive_config);
    json_object_set(row, "deployment_caveats", deployment->caveats);
}

static json_t *prediction_row(const Advice *advice, const Scenario *scenario, size_t index) {
    const Prediction *prediction = &scenario->predictions[index];
    const Result *example = scenario_example(scenario);
    json_t *row = report_bare_row(example);
    json_object_del(row, "id"); // it is no run
    json_object_del(row, "pairing_key");
    json_object_set_new(row, "warnings", json_copy(json_object_get(row, "warnings")));
    list_warnings(advice, scenario, row);
    json_put_text(row, "kind", "prediction");
    json_put_int(row, "draft_length", prediction->draft_length);
    json_put_bool(row, "best", index == scenario->best);
    json_put_bool(row, "interpolated", prediction->interpolated);
    if (has_target(advice)) json_put_bool(row, "meets_target", prediction->meets_target);
    put_figure(row, "mean_batch", prediction->batch);
    put_figure(row, "mean_context", json_real_or(example->row, "mean_context", NAN));
    put_estimate(row, "tokens_per_round", prediction->tokens_per_round);
    put_estimate(row, "predicted_round_us", prediction->round_us);
    put_estimate(row, "predicted_decode_tokens_per_s", prediction->tokens_per_s);
    put_estimate(row, "predicted_tpot_ms", prediction->tpot_ms);
    put_estimate(row, "predicted_ttft_ms", prediction->ttft_ms);
    put_estimate(row, "predicted_speedup", prediction->speedup);
    put_engine(row, advice, scenario);
    return row;
}

static void put_number(Sheet *sheet, const char *heading, const json_t *row, const char *figure,
                       int decimals) {
    double value = json_real_or(row, figure, NAN);
    report_estimate(sheet, heading, (Estimate){value, NAN, NAN}, decimals, "");
}

static void put_interval(Sheet *sheet, const char *heading, const json_t *row, const char *figure,
                         int decimals) {
    report_estimate(sheet, heading, get_estimate(row, figure), decimals, "");
}

// The load first, and then whatever else varies.
json_t *advice_shown_fields(const Results *results) {
    bool paced = results->count && json_real_or(results->items[0].row, "request_rate", 0) > 0;
    json_t *fields = json_pack("{sn}", paced ? "request_rate" : "batch_size");
    json_object_update_new(fields, varying_fields(results));
    json_object_del(fields, "draft_length");
    return fields;
}

static void put_remarks(Sheet *sheet, const json_t *row, bool every_length) {
    const char *remarks[] = {
        every_length && json_is_true(json_object_get(row, "best")) ? "best" : NULL,
        json_is_true(json_object_get(row, "interpolated")) ? "time interpolated" : NULL,
        json_is_false(json_object_get(row, "meets_target")) ? "misses the target" : NULL};
    Text cell = {0};
    for (size_t i = 0; i < COUNT_OF(remarks); i++) {
        if (remarks[i]) text_printf(&cell, "%s%s", cell.length ? ", " : "", remarks[i]);
    }
    sheet_put(sheet, "note", ALIGN_LEFT, "%s", text_string(&cell));
    text_free(&cell);
}

static void write_sheet(const Advice *advice, const json_t *rows, const json_t *fields,
                        bool every_length, Format format, Text *out) {
    Sheet sheet = {0};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        report_start_line(&sheet, row, fields);
        put_number(&sheet, "batch reached", row, "mean_batch", 1);
        put_number(&sheet, "mean context", row, "mean_context", 0);
        put_number(&sheet, every_length ? "draft length" : "best draft length", row, "draft_length",
                   0);
        put_number(&sheet, "tokens/round", row, "tokens_per_round", 2);
        put_number(&sheet, "round us", row, "predicted_round_us", 0);
        if (!advice->options->served_percentile)
            put_interval(&sheet, "predicted tokens/s", row, "predicted_decode_tokens_per_s", 0);
        put_interval(&sheet, "TTFT ms", row, "predicted_ttft_ms", 1);
        put_interval(&sheet, "TPOT ms", row, "predicted_tpot_ms", 2);
        put_interval(&sheet, "predicted speed-up", row, "predicted_speedup", 2);
        put_remarks(&sheet, row, every_length);
    }
    sheet_write(&sheet, format, out);
    sheet_free(&sheet);
}

static void write_calibration(const Calibration *calibration, Format format, Text *out) {
    StepCost cost = calibration->cost;
    note_write(out, format,
               "Calibrated on %zu of the engine's steps: its step is %.3f of specsim's, plus %.0f "
               "us, plus %.0f us a draft. The fit is off by %.1f%% at most.",
               calibration->count, cost.scale, cost.step_us, cost.draft_us,
               100 * calibration->fit_error);
    if (isnan(calibration->held_out_error)) {
        note_write(out, format,
                   "So few steps cannot test three constants; from four on, the error at a step "
                   "that the fit has not seen is measured too.");
    } else {
        note_write(out, format, "At a step left out of the fit, it is off by %.1f%% at most.",
                   100 * calibration->held_out_error);
    }
}

// Nothing ties the two models together, so the reader has to see both.
static void write_origin(const Advice *advice, const json_t *fields, Format format, Text *out) {
    const Scenario *first = &advice->scenarios[0];
    const Result *timed = scenario_example(first);
    const json_t *source = first->acceptance->row;
    if (advice->options->served_percentile) {
        note_write(out, format,
                   "These are predictions from serving %ld requests on a simulated clock. TTFT and "
                   "TPOT are their p%d, and the speed-up is TPOT's.",
                   (long)json_int_or(timed->row, "num_traces", 0),
                   advice->options->served_percentile);
    } else {
        note_write(out, format, "These are predictions for decoding, not measurements.");
    }
    note_write(out, format, "Acceptance is from a %s of %s on %s.",
               json_text_or(source, "mode", "run"), model_of(first->acceptance),
               json_text_or(source, "traces", "traces"));
    const char *model = json_object_get(fields, "model") ? "each row's model" : model_of(timed);
    if (advice->options->calibration) {
        note_write(out, format, "Step times are measured on %s.", model);
        write_calibration(advice->options->calibration, format, out);
    } else if (json_object_get(fields, "host_overhead_us") &&
               isnan(advice->options->host_overhead_us)) {
        note_write(out, format, "Step times are measured on %s, plus each row's host overhead.",
                   model);
    } else {
        note_write(out, format,
                   "Step times are measured on %s, plus %g us of host overhead a step.", model,
                   first->cost.step_us);
    }
}

static void write_limits(const Advice *advice, Format format, Text *out) {
    size_t at_the_edge = 0, without_plain = 0, scaled = 0, timed_once = 0;
    for (size_t i = 0; i < advice->count; i++) {
        const Scenario *scenario = &advice->scenarios[i];
        const Result *example = scenario_example(scenario);
        at_the_edge += scenario->best + 1 == scenario->count;
        without_plain += scenario->predictions[0].draft_length > 0;
        scaled += json_object_get(example->row, "estimated_full_round_us") != NULL;
        timed_once += example->repeats < 2;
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
    if (timed_once)
        note_write(out, format, "Intervals leave out the spread of times that have no repeats.");
}

// Each once.
static void write_warnings(const Advice *advice, Format format, Text *out) {
    json_t *holder = json_pack("{s[]}", "warnings"), *seen = json_object(), *warning;
    for (size_t i = 0; i < advice->count; i++) list_warnings(advice, &advice->scenarios[i], holder);
    size_t index;
    json_array_foreach(json_object_get(holder, "warnings"), index, warning) {
        const char *text = json_string_value(warning);
        if (!json_object_get(seen, text)) note_write(out, format, "warning: %s", text);
        json_put_bool(seen, text, true);
    }
    json_decref(seen);
    json_decref(holder);
}

static void write_arguments(const char *engine, const char *arguments, Text *out) {
    note_write(out, FORMAT_TEXT, "  %-7s %s", engine,
               !arguments   ? "(has no such drafter)"
               : *arguments ? arguments
                            : "(no speculation)");
}

static void write_deployments(const Advice *advice, const json_t *fields, Text *out) {
    if (advice->deployment_count > MAX_DEPLOYMENTS_SHOWN) {
        note_write(out, FORMAT_TEXT,
                   "For the engines' arguments, choose fewer runs with --latency, or use --json.");
        return;
    }
    json_t *others = json_copy((json_t *)fields);
    json_object_del(others, "batch_size");
    json_object_del(others, "request_rate");
    for (size_t i = 0; i < advice->deployment_count; i++) {
        const Deployment *deployment = &advice->deployments[i];
        if (!deployment->vllm_args) continue;
        Text label = {0};
        if (advice->deployment_count > 1) {
            text_append(&label, " with ");
            result_describe(scenario_example(&advice->scenarios[deployment->first_scenario]),
                            others, &label);
        }
        text_append(out, "\n");
        note_write(out, FORMAT_TEXT,
                   "To deploy%s, add to the server's command:", text_string(&label));
        write_arguments("vLLM", deployment->vllm_args, out);
        write_arguments("SGLang", deployment->sglang_args, out);
        if (deployment->sglang_adaptive_config) {
            note_write(out, FORMAT_TEXT, "  after   echo '%s' > adaptive.json",
                       deployment->sglang_adaptive_config);
        }
        for (size_t n = 0; n < json_array_size(deployment->caveats); n++) {
            note_write(out, FORMAT_TEXT, "%s",
                       json_string_value(json_array_get(deployment->caveats, n)));
        }
        text_free(&label);
    }
    json_decref(others);
}

static void write_for_people(const Advice *advice, const json_t *rows, bool every_length,
                             Format format, Text *out) {
    Results examples = advice_examples(advice), sources = advice_sources(advice);
    json_t *fields = advice_shown_fields(&examples);
    write_sheet(advice, rows, fields, every_length, format, out);
    write_origin(advice, fields, format, out);
    write_limits(advice, format, out);
    report_notes(&sources, format, out);
    write_warnings(advice, format, out);
    if (format == FORMAT_TEXT) write_deployments(advice, fields, out);
    json_decref(fields);
    view_free(&sources);
    view_free(&examples);
}

void advice_write(const Advice *advice, Format format, bool every_length, Text *out,
                  Text *warnings) {
    json_t *rows = json_array();
    for (size_t i = 0; i < advice->count; i++) {
        const Scenario *scenario = &advice->scenarios[i];
        for (size_t j = 0; j < scenario->count; j++) {
            if (every_length || j == scenario->best)
                json_array_append_new(rows, prediction_row(advice, scenario, j));
        }
    }
    if (format_is_for_programs(format)) {
        objects_write(rows, format, out);
        write_warnings(advice, FORMAT_TEXT, warnings);
    } else {
        write_for_people(advice, rows, every_length, format, out);
    }
    json_decref(rows);
}
