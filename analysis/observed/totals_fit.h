// How well a replay explains an engine's totals.
#pragma once

#include "analysis/observed/evidence.h"

// How an engine may count the round that ends a trace, from the fewest tokens to the most.
typedef enum {
    LAST_DROPPED, // not at all
    LAST_EMITTED, // what it emitted, less the bonus token
    LAST_CUT,     // as specsim: the drafts that are in the text
    LAST_UNCUT,   // as vLLM: with drafts accepted past the end, which are estimated
    LAST_ROUND_KINDS,
} LastRound;

// A replay's totals over the traces that the evidence covers.
typedef struct {
    Histogram by_convention[LAST_ROUND_KINDS];
    double traces;
    double design_effect; // how much more traces vary than independent rounds would; at least 1
} PredictedTotals;

PredictedTotals predict_totals(const RoundMap *replay, const bool *included);

typedef struct {
    double dispersion; // the variance of counts, as a share of that of independent rounds
    double bias;       // the share by which they may be off, however many rounds there are
} Leeway;

typedef struct {
    double chi_square, degrees_of_freedom;
    double length;   // the replay's acceptance length, counted as the engine counts
    double coverage; // the engine's tokens over the traces'; 1 if last rounds explain it, or NAN
} TotalsFit;

// How far the acceptance length of one engine strays by chance, however it counts last rounds.
double length_error(const Totals *totals, const PredictedTotals *prediction, Leeway leeway);
// The chance of at least `hits` in `tries`.
double binomial_tail(double hits, double tries, double chance);

TotalsFit fit_totals(const Totals *totals, const PredictedTotals *prediction, Leeway leeway);
