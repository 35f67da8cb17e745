#include "analysis/observed/round_map.h"

#include <math.h>
#include <string.h>

bool round_map_init(RoundMap *map, const int32_t *output_tokens, size_t traces, Error *err) {
    *map = (RoundMap){.traces = traces, .first_cells = NEW(size_t, traces + 1)};
    for (size_t i = 0; i < traces; i++) {
        map->first_cells[i + 1] = map->first_cells[i] + (size_t)(max_int(output_tokens[i], 1) - 1);
    }
    map->cells = try_allocate(map->first_cells[traces] + 1, 1, err);
    if (!map->cells) {
        round_map_free(map);
        return false;
    }
    memset(map->cells, NO_ROUND, map->first_cells[traces]);
    return true;
}

bool round_map_of_record(RoundMap *map, const Record *record, Error *err) {
    const Table *traces = record_table(record, "traces"), *rounds = record_table(record, "rounds");
    const int32_t *prompt = table_ints(traces, "prompt_tokens");
    const int32_t *output = table_ints(traces, "output_tokens");
    const int32_t *trace = table_ints(rounds, "trace"), *position = table_ints(rounds, "position");
    const int32_t *drafted = table_ints(rounds, "drafted");
    const int32_t *accepted = table_ints(rounds, "accepted");
    int64_t draft_length = json_int_or(record->settings, "draft_length", 0);
    if (!prompt || !output || !trace || !position || !drafted || !accepted || draft_length < 1 ||
        draft_length > MAX_OBSERVED_DRAFTS) {
        return error_input(err, "the run has no rounds with drafts");
    }
    if (!round_map_init(map, output, traces->rows, err)) return false;
    map->draft_length = (int)draft_length;
    for (size_t row = 0; row < rounds->rows; row++) {
        size_t index = (size_t)trace[row];
        int64_t cell = index < map->traces ? (int64_t)position[row] - prompt[index] : -1;
        if (cell < 0 || cell >= round_map_tokens(map, index) || accepted[row] < 0 ||
            accepted[row] > draft_length) {
            round_map_free(map);
            return error_input(err, "round %zu of the run does not fit its trace", row);
        }
        if (drafted[row] > 0) round_map_trace(map, index)[cell] = (int8_t)accepted[row];
    }
    return true;
}

void round_map_free(RoundMap *map) {
    free(map->first_cells);
    free(map->cells);
    *map = (RoundMap){0};
}

Histogram round_map_histogram(const RoundMap *map, size_t trace) {
    Histogram histogram = {0};
    const int8_t *cells = round_map_trace(map, trace);
    for (int i = 0; i < round_map_tokens(map, trace); i++) {
        if (cells[i] != NO_ROUND) histogram.rounds[cells[i]]++;
    }
    return histogram;
}

void histogram_add(Histogram *sum, const Histogram *part, double factor) {
    for (int i = 0; i < HISTOGRAM_BINS; i++) sum->rounds[i] += factor * part->rounds[i];
}

double histogram_rounds(const Histogram *histogram) {
    double sum = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) sum += histogram->rounds[i];
    return sum;
}

double histogram_yield(const Histogram *histogram) {
    double sum = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) sum += (i + 1) * histogram->rounds[i];
    return sum;
}

double histogram_length(const Histogram *histogram) {
    double rounds = histogram_rounds(histogram);
    return rounds > 0 ? histogram_yield(histogram) / rounds : 1;
}

double histogram_variance(const Histogram *histogram) {
    double length = histogram_length(histogram), squares = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) {
        squares += histogram->rounds[i] * pow(i + 1 - length, 2);
    }
    return squares / fmax(histogram_rounds(histogram), 1);
}

int round_map_outcome(const RoundMap *map, size_t trace, int cell) {
    return min_int(round_map_trace(map, trace)[cell], round_map_tokens(map, trace) - 1 - cell);
}

static void agreement_add(Agreement *agreement, bool differs) {
    agreement->shared++;
    agreement->differing += differs;
}

AgreementByKind round_maps_agreement(const RoundMap *a, const RoundMap *b, const bool *included) {
    AgreementByKind by_kind = {0};
    for (size_t trace = 0; trace < a->traces; trace++) {
        bool after_rejection = false;
        for (int cell = 0; (!included || included[trace]) && cell < round_map_tokens(a, trace);
             cell++) {
            int left = round_map_outcome(a, trace, cell), right = round_map_outcome(b, trace, cell);
            if (left == NO_ROUND) continue;
            if (right != NO_ROUND) {
                agreement_add(&by_kind.all, left != right);
                agreement_add(&by_kind.first_drafts, (left > 0) != (right > 0));
                if (!after_rejection) agreement_add(&by_kind.after_no_rejection, left != right);
            }
            after_rejection = left < b->draft_length;
        }
    }
    return by_kind;
}
