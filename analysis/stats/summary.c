#include "analysis/stats/summary.h"

#include "analysis/stats/counts.h"
#include "analysis/stats/stalls.h"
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
    put_estimate(figures, "tokens_per_round", bootstrap_ratio(tokens_per_round_ratio(counts)));
}

// Sums, so that categories can be pooled.
static void put_emitted(const Counts *counts, json_t *figures) {
    double tokens = counts_total(counts, counts->emitted);
    json_put_int(figures, "num_round_tokens", (int64_t)tokens);
    put_figure(figures, "tokens_per_round", tokens / counts_total(counts, counts->rounds));
    put_figure(figures, "request_seconds", counts_total(counts, counts->seconds));
}

// Has `put` add to the figures of the whole run, and to those of each category.
static void put_by_category(const Record *record, const Counts *counts, json_t *summary,
                            void (*put)(const Counts *counts, json_t *figures)) {
    put(counts, summary);
    if (!json_object_get(summary, "by_category"))
        json_object_set_new(summary, "by_category", json_array());
    json_t *groups = traces_by_category(record), *list = json_object_get(summary, "by_category");
    json_t *indices;
    const char *name;
    size_t next = 0;
    json_object_foreach(groups, name, indices) {
        if (next == json_array_size(list)) json_array_append_new(list, json_object());
        json_t *figures = json_array_get(list, next++);
        json_put_text(figures, "category", name);
        Counts selected = counts_select(counts, indices);
        put(&selected, figures);
        counts_free(&selected);
    }
    json_decref(groups);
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

static void put_counts(const Record *record, json_t *summary) {
    Counts counts = counts_of_record(record);
    put_by_category(record, &counts, summary, put_acceptance);
    const char *rule = json_text_or(record->settings, "acceptance", "");
    if (string_equals(rule, "typical") || string_equals(rule, "relaxed")) {
        put_figure(summary, "lenient_share",
                   counts_total(&counts, counts.lenient) / counts_total(&counts, counts.emitted));
    }
    counts_free(&counts);
}

bool summary_is_complete(const json_t *summary) {
    return json_object_get(summary, "num_round_tokens") || !json_object_get(summary, "num_rounds");
}

void summary_complete(const Record *record, json_t *summary) {
    if (!record_table(record, "traces")) return;
    Counts counts = counts_of_record(record);
    put_by_category(record, &counts, summary, put_emitted);
    counts_free(&counts);
    put_figure(summary, "stall_share", stall_share(record_table(record, "steps")));
}

json_t *summarise(const Record *record) {
    json_t *summary = json_object();
    const Table *traces = record_table(record, "traces");
    if (traces) {
        put_counts(record, summary);
        put_fit(traces, summary);
    }
    summarise_timing(record, summary);
    summary_complete(record, summary);
    return summary;
}
