#include "analysis/observed/totals_fit.h"

#include <gsl/gsl_cdf.h>
#include <math.h>

// Of a correction for last rounds: the share that may be wrong, and how far beyond its estimate the
// drafts past the end may go.
#define CONVENTION_ERROR 0.3
#define MAX_UNCUT 2.0
// How far the tokens of last rounds stray by chance, over the square root of the traces.
#define LAST_ROUND_SPREAD 4.0

// Drafts go on being accepted past the end as they are in the rounds that got so far.
static void extend_past_end(Histogram *uncut, const Histogram *ended, const Histogram *whole) {
    for (int seen = 0; seen < HISTOGRAM_BINS; seen++) {
        double reached = 0;
        for (int i = seen; i < HISTOGRAM_BINS; i++) reached += whole->rounds[i];
        if (reached == 0) continue;
        uncut->rounds[seen] -= ended->rounds[seen];
        for (int i = seen; i < HISTOGRAM_BINS; i++) {
            uncut->rounds[i] += ended->rounds[seen] * whole->rounds[i] / reached;
        }
    }
}

static double design_effect(const RoundMap *replay, const bool *included, const Histogram *all) {
    double length = histogram_length(all), squares = 0;
    for (size_t trace = 0; trace < replay->traces; trace++) {
        if (!included[trace]) continue;
        Histogram own = round_map_histogram(replay, trace);
        squares += pow(histogram_yield(&own) - length * histogram_rounds(&own), 2);
    }
    return fmax(squares / fmax(histogram_variance(all) * histogram_rounds(all), 1), 1);
}

PredictedTotals predict_totals(const RoundMap *replay, const bool *included) {
    PredictedTotals prediction = {0};
    Histogram *counted = prediction.by_convention, ended = {0};
    for (size_t trace = 0; trace < replay->traces; trace++) {
        if (!included[trace]) continue;
        const int8_t *cells = round_map_trace(replay, trace);
        int tokens = round_map_tokens(replay, trace);
        prediction.traces++;
        for (int cell = 0; cell < tokens; cell++) {
            int accepted = (int)cells[cell], left = tokens - cell;
            if (accepted == NO_ROUND) continue;
            counted[LAST_DROPPED].rounds[accepted] += accepted + 1 < left;
            counted[LAST_EMITTED].rounds[min_int(accepted, left - 1)]++;
            counted[LAST_CUT].rounds[accepted]++;
            ended.rounds[accepted] += accepted == left;
        }
    }
    counted[LAST_UNCUT] = counted[LAST_CUT];
    extend_past_end(&counted[LAST_UNCUT], &ended, &counted[LAST_DROPPED]);
    prediction.design_effect = design_effect(replay, included, &counted[LAST_CUT]);
    return prediction;
}

// What the engine should have counted, and what is doubtful about that.
typedef struct {
    Histogram histogram;
    Histogram other; // another way to count; the difference measures the doubt
    double doubt;    // the share of that difference that is a standard error
    double coverage;
} Expected;

static Histogram blend(const Histogram *from, const Histogram *to, double share) {
    Histogram result = *from;
    histogram_add(&result, from, -share);
    histogram_add(&result, to, share);
    return result;
}

// Rounds and accepted drafts add up to the text, whatever the drafter, so their sum shows how the
// engine counted last rounds, or else that it saw other text as well.
static Expected expect(const Totals *totals, const PredictedTotals *prediction) {
    const Histogram *counted = prediction->by_convention;
    double yield = totals->drafts + totals->accepted, yields[LAST_ROUND_KINDS];
    for (int i = 0; i < LAST_ROUND_KINDS; i++) yields[i] = histogram_yield(&counted[i]);
    double spread = LAST_ROUND_SPREAD * sqrt(prediction->traces);
    double most = yields[LAST_CUT] + MAX_UNCUT * (yields[LAST_UNCUT] - yields[LAST_CUT]);
    if (totals->drafts > 0 && yield >= yields[LAST_DROPPED] - spread && yield <= most + spread) {
        int low = LAST_DROPPED;
        while (low < LAST_CUT && yield > yields[low + 1]) low++;
        double gap = yields[low + 1] - yields[low];
        double share = gap > 0 ? fmin(fmax((yield - yields[low]) / gap, 0), MAX_UNCUT) : 0;
        return (Expected){blend(&counted[low], &counted[low + 1], share), counted[LAST_CUT],
                          CONVENTION_ERROR, 1};
    }
    Expected expected = {.doubt = 1, .coverage = NAN};
    if (totals->drafts > 0) expected.coverage = yield / fmax(yields[LAST_CUT], 1);
    double scale = isnan(expected.coverage) ? 1 : expected.coverage;
    histogram_add(&expected.histogram, &counted[LAST_CUT], scale);
    histogram_add(&expected.other, &counted[LAST_UNCUT], scale);
    return expected;
}

static double positions_chi_square(const Totals *totals, const Expected *expected, Leeway leeway) {
    double sum = 0;
    for (int i = 0; i <= totals->positions; i++) {
        double reached = i ? totals->at[i - 1] : totals->drafts;
        double count = fmax(reached - (i < totals->positions ? totals->at[i] : 0), 0);
        double moved = fabs(expected->histogram.rounds[i] - expected->other.rounds[i]);
        double variance = 1 + count * (leeway.dispersion + totals->drafts * pow(leeway.bias, 2)) +
                          moved + pow(expected->doubt * moved, 2) + 2 * totals->rounding_variance;
        sum += pow(count - expected->histogram.rounds[i], 2) / variance;
    }
    return sum;
}

static double mean_variance(const Totals *totals, const Expected *expected, Leeway leeway) {
    const Histogram *histogram = &expected->histogram;
    double rounds = fmax(histogram_rounds(histogram), 1), length = histogram_length(histogram);
    return histogram_variance(histogram) * (leeway.dispersion / rounds + pow(leeway.bias, 2)) +
           pow(expected->doubt * (length - histogram_length(&expected->other)), 2) +
           pow(totals->length_unit, 2) / 12 + pow(length / rounds, 2);
}

static double mean_chi_square(const Totals *totals, const Expected *expected, Leeway leeway) {
    return pow(totals_length(totals) - histogram_length(&expected->histogram), 2) /
           mean_variance(totals, expected, leeway);
}

// Text that only one side saw is taken as another sample of the same workload.
static double unshared_dispersion(const Expected *expected, const PredictedTotals *prediction) {
    return prediction->design_effect *
           (isnan(expected->coverage) ? 1 : fabs(1 - expected->coverage));
}

double length_error(const Totals *totals, const PredictedTotals *prediction, Leeway leeway) {
    Expected expected = expect(totals, prediction);
    leeway.dispersion += unshared_dispersion(&expected, prediction);
    expected.doubt = 0;
    return sqrt(mean_variance(totals, &expected, leeway));
}

double binomial_tail(double hits, double tries, double chance) {
    return hits < 1 || chance >= 1 ? 1 : gsl_cdf_beta_P(chance, hits, tries - hits + 1);
}

TotalsFit fit_totals(const Totals *totals, const PredictedTotals *prediction, Leeway leeway) {
    Expected expected = expect(totals, prediction);
    leeway.dispersion += unshared_dispersion(&expected, prediction);
    return (TotalsFit){.chi_square = (totals->positions ? positions_chi_square : mean_chi_square)(
                           totals, &expected, leeway),
                       .degrees_of_freedom = max_int(totals->positions, 1),
                       .length = histogram_length(&expected.histogram),
                       .coverage = expected.coverage};
}
