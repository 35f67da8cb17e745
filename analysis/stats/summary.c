#include "analysis/stats/summary.h"

#include "analysis/stats/counts.h"
#include "base/text.h"

#include <math.h>

static double mean_length_per_request(const Counts *counts) {
    Sample lengths = {0};
    for (size_t i = 0; i < counts->traces; i++) {
        sample_add(&lengths, counts->yield[i] / counts->drafts[i]);
    }
    double mean = lengths.count ? sample_mean(&lengths) : 1;
    sample_free(&lengths);
    return mean;
}

static void put_acceptance(const Counts *counts, json_t *figures) {
    double drafts = counts_total(counts, counts->drafts);
    double draft_tokens = counts_total(counts, counts->draft_tokens);
    double accepted = counts_total(counts, counts->accepted);
    json_put_int(figures, "num_traces", (int64_t)counts->traces);
    json_put_int(figures, "num_rounds", (int64_t)counts_total(counts, counts->rounds));
    json_put_int(figures, "num_drafts", (int64_t)drafts);
    json_put_int(figures, "num_draft_tokens", (int64_t)draft_tokens);
    json_put_int(figures, "num_accepted_tokens", (int64_t)accepted);
    json_t *by_position = json_array();
    for (int i = 0; i < counts->positions; i++) {
        double rounds = counts_total(counts, position_ratio(counts, i).numerators);
        json_array_append_new(by_position, json_integer((json_int_t)rounds));
    }
    json_object_set_new(figures, "accepted_per_position", by_position);
    put_estimate(figures, "acceptance_length",
                 drafts > 0 ? bootstrap_ratio(acceptance_length_ratio(counts))
                            : (Estimate){1, 1, 1});
    put_figure(figures, "acceptance_length_per_request", mean_length_per_request(counts));
    put_figure(figures, "acceptance_rate", accepted / draft_tokens);
}

static json_t *acceptance_by_category(const Record *record, const Counts *counts) {
    json_t *groups = traces_by_category(record), *list = json_array(), *indices;
    const char *name;
    json_object_foreach(groups, name, indices) {
        json_t *figures = json_object();
        json_put_text(figures, "category", name);
        Counts selected = counts_select(counts, indices);
        put_acceptance(&selected, figures);
        counts_free(&selected);
        json_array_append_new(list, figures);
    }
    json_decref(groups);
    return list;
}

typedef enum { ALL_TRACES, GREEDY_TRACES, SAMPLED_TRACES } TraceChoice;

static double per_scored_token(const Table *traces, const char *name, TraceChoice choice) {
    const Column *values = table_column(traces, name);
    const Column *scored = table_column(traces, "scored_tokens");
    const Column *temperature = table_column(traces, "temperature");
    double total = 0, tokens = 0;
    for (size_t i = 0; i < traces->rows; i++) {
        TraceChoice kind = column_number(temperature, i) > 0 ? SAMPLED_TRACES : GREEDY_TRACES;
        if (!(column_number(scored, i) > 0) || (choice != ALL_TRACES && choice != kind)) continue;
        total += column_number(values, i);
        tokens += column_number(scored, i);
    }
    return total / tokens;
}

static void put_fit(const Table *traces, json_t *summary) {
    put_figure(summary, "logprob_per_token", per_scored_token(traces, "logprob", ALL_TRACES));
    put_figure(summary, "argmax_share", per_scored_token(traces, "argmax_tokens", ALL_TRACES));
    put_figure(summary, "greedy_argmax_share",
               per_scored_token(traces, "argmax_tokens", GREEDY_TRACES));
    put_figure(summary, "excess_surprise",
               per_scored_token(traces, "excess_surprise", SAMPLED_TRACES));
}

// Rounds emit all of a trace's output but the first token, which comes from its prefill. A last
// round that accepts up to the trace's end has no bonus token to emit.
static double tokens_from_rounds(const Table *traces, const Counts *counts) {
    const Column *output = table_column(traces, "output_tokens");
    double tokens = 0;
    for (size_t i = 0; i < counts->traces; i++) {
        tokens +=
            fmax(0, fmin(counts->rounds[i] + counts->accepted[i], column_number(output, i) - 1));
    }
    return tokens;
}

static void put_counts(const Record *record, const Table *traces, json_t *summary) {
    Counts counts = counts_of_record(record);
    put_acceptance(&counts, summary);
    double tokens = tokens_from_rounds(traces, &counts);
    // A steady run uses its traces again and again, so their lengths bound nothing.
    if (json_int_or(record->settings, "steady_steps", 0) > 0 && record_table(record, "steps")) {
        tokens = counts_total(&counts, counts.rounds) + counts_total(&counts, counts.accepted);
    }
    put_figure(summary, "tokens_per_round", tokens / counts_total(&counts, counts.rounds));
    const char *rule = json_text_or(record->settings, "acceptance", "");
    if (string_equals(rule, "typical") || string_equals(rule, "relaxed")) {
        put_figure(summary, "lenient_share", counts_total(&counts, counts.lenient) / tokens);
    }
    json_object_set_new(summary, "by_category", acceptance_by_category(record, &counts));
    counts_free(&counts);
}

json_t *summarise(const Record *record) {
    json_t *summary = json_object();
    const Table *traces = record_table(record, "traces");
    if (traces) {
        put_counts(record, traces, summary);
        put_fit(traces, summary);
    }
    summarise_timing(record, summary);
    return summary;
}
