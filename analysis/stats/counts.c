#include "analysis/stats/counts.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"

#include <math.h>

// The arrays of doubles share one block, which starts at `rounds`.
enum { PLAIN_ARRAYS = 8, MAX_POSITIONS = 1024 };

Counts counts_new(size_t traces, int positions) {
    double *block = NEW(double, traces *(PLAIN_ARRAYS + (size_t)positions));
    return (Counts){.traces = traces,
                    .positions = positions,
                    .rounds = block,
                    .drafts = block + traces,
                    .draft_tokens = block + 2 * traces,
                    .accepted = block + 3 * traces,
                    .lenient = block + 4 * traces,
                    .yield = block + 5 * traces,
                    .emitted = block + 6 * traces,
                    .seconds = block + 7 * traces,
                    .accepted_at = block + PLAIN_ARRAYS * traces,
                    .round_hash = NEW(uint64_t, traces)};
}

void counts_free(Counts *counts) {
    free(counts->rounds);
    free(counts->round_hash);
    *counts = (Counts){0};
}

static void count_round(Counts *counts, size_t trace, int position, int drafted, int accepted) {
    uint64_t hash = random_key(counts->round_hash[trace], (uint64_t)position);
    counts->round_hash[trace] = random_key(random_key(hash, (uint64_t)drafted), (uint64_t)accepted);
    counts->rounds[trace]++;
    if (drafted <= 0) return;
    counts->drafts[trace]++;
    counts->draft_tokens[trace] += drafted;
    counts->accepted[trace] += accepted;
    counts->yield[trace] += 1.0 + accepted;
    for (int i = 0; i < accepted && i < counts->positions; i++) {
        counts->accepted_at[i * counts->traces + trace]++;
    }
}

// Rounds emit all of a trace's output but the first token, which comes from its prefill. A last
// round that accepts up to the trace's end has no bonus token to emit.
static void count_emitted(const Record *record, Counts *counts) {
    // A steady run uses its traces again and again, so their lengths bound nothing.
    bool steady =
        json_int_or(record->settings, "steady_steps", 0) > 0 && record_table(record, "steps");
    const Column *output = table_column(record_table(record, "traces"), "output_tokens");
    for (size_t i = 0; i < counts->traces; i++) {
        double most = steady ? INFINITY : column_number(output, i) - 1;
        counts->emitted[i] = fmax(0, fmin(counts->rounds[i] + counts->accepted[i], most));
    }
}

Counts counts_of_record(const Record *record) {
    const Table *traces = record_table(record, "traces"), *rounds = record_table(record, "rounds");
    if (!traces) return (Counts){0};
    int64_t draft_length = json_int_or(record->settings, "draft_length", 0);
    bool plausible = draft_length >= 0 && draft_length <= MAX_POSITIONS;
    Counts counts = counts_new(traces->rows, plausible ? (int)draft_length : 0);

    const int32_t *trace = table_ints(rounds, "trace"), *position = table_ints(rounds, "position");
    const int32_t *drafted = table_ints(rounds, "drafted");
    const int32_t *accepted = table_ints(rounds, "accepted");
    const int32_t *lenient = table_ints(rounds, "lenient");
    const Table *steps = record_table(record, "steps");
    const int32_t *step = table_ints(rounds, "step");
    const double *step_us = table_reals(steps, "total_us");
    if (!trace || !position || !drafted || !accepted) return counts;
    for (size_t row = 0; row < rounds->rows; row++) {
        size_t index = (size_t)trace[row];
        if (index >= counts.traces) continue;
        count_round(&counts, index, position[row], drafted[row], accepted[row]);
        if (lenient) counts.lenient[index] += lenient[row];
        bool timed = step && step_us && (size_t)step[row] < steps->rows;
        counts.seconds[index] += timed ? step_us[step[row]] / MICROSECONDS_PER_SECOND : NAN;
    }
    count_emitted(record, &counts);
    return counts;
}

Counts counts_select(const Counts *counts, const json_t *trace_indices) {
    Counts selected = counts_new(json_array_size(trace_indices), counts->positions);
    for (size_t i = 0; i < selected.traces; i++) {
        size_t trace = (size_t)json_integer_value(json_array_get(trace_indices, i));
        for (int array = 0; array < PLAIN_ARRAYS + counts->positions; array++) {
            selected.rounds[array * selected.traces + i] =
                counts->rounds[array * counts->traces + trace];
        }
        selected.round_hash[i] = counts->round_hash[trace];
    }
    return selected;
}

double counts_total(const Counts *counts, const double *per_trace) {
    double total = 0;
    for (size_t i = 0; i < counts->traces; i++) total += per_trace[i];
    return total;
}

Ratio acceptance_length_ratio(const Counts *counts) {
    return (Ratio){
        .numerators = counts->yield, .denominators = counts->drafts, .count = counts->traces};
}

Ratio tokens_per_round_ratio(const Counts *counts) {
    return (Ratio){
        .numerators = counts->emitted, .denominators = counts->rounds, .count = counts->traces};
}

Ratio position_ratio(const Counts *counts, int position) {
    return (Ratio){.numerators = counts->accepted_at + position * counts->traces,
                   .denominators = counts->drafts,
                   .count = counts->traces};
}

json_t *traces_by_category(const Record *record) {
    const Table *traces = record_table(record, "traces");
    char **categories = table_texts(traces, "category");
    json_t *groups = json_object();
    for (size_t i = 0; categories && i < traces->rows; i++) {
        const char *name = categories[i] && categories[i][0] ? categories[i] : NO_CATEGORY;
        if (!json_object_get(groups, name)) json_object_set_new_nocheck(groups, name, json_array());
        json_array_append_new(json_object_get(groups, name), json_integer((json_int_t)i));
    }
    return groups;
}
