#include "analysis/observed/diagnosis.h"

#include <gsl/gsl_cdf.h>
#include <math.h>

// A hypothesis is dropped at the first level, so that the true one is seldom lost and another named
// in its place. The second is enough to drop a fault in favour of the correct drafter.
#define NAMING_LEVEL 0.001
#define CLEARING_LEVEL 0.05
// Many faults could cause a small loss, so totals name one only if it is ten standard errors off.
#define NAMING_CHI_SQUARE 100.0
// A changed round also shifts those after it. Measured; see docs/faults.md.
#define DISPERSION_PER_NEAR_TIE 6.0
#define BIAS_PER_NEAR_TIE 0.05
// Two independent draws of every round.
#define SAMPLED_DISPERSION 2.0
// The loss of an approximate hypothesis may be off by this share.
#define APPROXIMATION 0.5
// A broken drafter is told from another by the few drafts that it still gets right: at least so
// many, and as many as in the replay within this share.
#define MIN_TELLING_DRAFTS 3.0
#define TELLING_TOLERANCE 0.2
// A fault is offered as the closest only if it leaves at most this share of the distance.
#define CLOSEST_SHARE 0.5
// Any small fault flips the same close rounds, so an engine with another sides with it on a share
// of those. vLLM's aliased lengths did with padded_stale on a quarter.
#define CHANCE_SIDING (1.0 / 3)
// In fp32, even a round that a small fault changes is seldom a near-tie.
#define FP32_SIDING 0.02
enum { SCALE_STEPS = 25 }; // tried on each side of its own loss

typedef struct {
    const Evidence *evidence;
    Detail detail;
    Leeway leeway;
    double near_ties;
    const Hypothesis *correct;
    PredictedTotals correct_totals;
} HypothesisTrial;

const char *verdict_name(DiagnosisVerdict verdict) {
    static const char *const names[] = {"correct", "fault", "cannot_tell", "none_of_these"};
    return names[verdict];
}

static TotalsFit fit_scaled(const HypothesisTrial *trial, const PredictedTotals *own, Leeway leeway,
                            int steps) {
    TotalsFit best = fit_totals(&trial->evidence->totals, own, leeway);
    for (int step = -steps; step <= steps; step++) {
        double more = APPROXIMATION * step / SCALE_STEPS;
        PredictedTotals scaled = *own;
        for (int i = 0; i < LAST_ROUND_KINDS; i++) {
            histogram_add(&scaled.by_convention[i], &own->by_convention[i], more);
            histogram_add(&scaled.by_convention[i], &trial->correct_totals.by_convention[i], -more);
        }
        TotalsFit fit = fit_totals(&trial->evidence->totals, &scaled, leeway);
        best.chi_square = fmin(best.chi_square, fit.chi_square);
    }
    return best;
}

static double request_distance(const Evidence *evidence, const RoundMap *replay, size_t trace) {
    Histogram difference = round_map_histogram(replay, trace);
    histogram_add(&difference, &evidence->histograms[trace], -1);
    if (evidence->rounds_only) return fabs(histogram_rounds(&difference));
    double sum = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) sum += fabs(difference.rounds[i]);
    return sum;
}

static double misses_p(const HypothesisTrial *trial, const Hypothesis *hypothesis,
                       Agreement agreement, Agreement effect) {
    return binomial_tail(agreement.differing, agreement.shared,
                         trial->near_ties + hypothesis->missed * differing_share(effect));
}

// Where an approximate fault cannot act, it has no effect, and so is held to the strict limit.
static double rounds_fit_p(const HypothesisTrial *trial, const Hypothesis *hypothesis,
                           AgreementByKind agreement, AgreementByKind effect) {
    double p = misses_p(trial, hypothesis, agreement.all, effect.all);
    if (!is_approximate(hypothesis)) return p;
    return fmin(p, fmin(misses_p(trial, hypothesis, agreement.first_drafts, effect.first_drafts),
                        misses_p(trial, hypothesis, agreement.after_no_rejection,
                                 effect.after_no_rejection)));
}

static Candidate measure(const HypothesisTrial *trial, const Hypothesis *hypothesis) {
    const Evidence *evidence = trial->evidence;
    const RoundMap *replay = &hypothesis->rounds;
    PredictedTotals prediction = predict_totals(replay, evidence->included);
    AgreementByKind effect =
        round_maps_agreement(replay, &trial->correct->rounds, evidence->included);
    double missed = is_approximate(hypothesis) ? APPROXIMATION * differing_share(effect.all) : 0;
    int steps = is_approximate(hypothesis) ? SCALE_STEPS : 0;
    Leeway own = {trial->leeway.dispersion + DISPERSION_PER_NEAR_TIE * missed, trial->leeway.bias};
    TotalsFit fit = fit_scaled(trial, &prediction, own, steps);
    double length = histogram_length(&prediction.by_convention[LAST_CUT]);
    Candidate candidate = {
        .hypothesis = hypothesis,
        .length = fit.length,
        .cost = length / histogram_length(&trial->correct_totals.by_convention[LAST_CUT]) - 1,
        .footprint = differing_share(effect.all),
        .fit_p = gsl_cdf_chisq_Q(fit.chi_square, fit.degrees_of_freedom),
        .beaten_p = 1};
    if (trial->detail == DETAIL_ROUNDS) {
        AgreementByKind agreement =
            round_maps_agreement(&evidence->rounds, replay, evidence->included);
        candidate.distance = differing_share(agreement.all);
        candidate.fit_p = fmin(candidate.fit_p, rounds_fit_p(trial, hypothesis, agreement, effect));
    } else if (trial->detail == DETAIL_REQUESTS) {
        for (size_t trace = 0; trace < evidence->traces; trace++) {
            if (!evidence->included[trace]) continue;
            candidate.distance +=
                request_distance(evidence, replay, trace) / evidence->totals.drafts;
        }
    } else {
        candidate.distance = fit_scaled(trial, &prediction, trial->leeway, steps).chi_square;
    }
    if (hypothesis != trial->correct && effect.all.differing == 0) {
        candidate.standing = STANDING_NO_EFFECT;
    } else if (!(candidate.fit_p >= NAMING_LEVEL)) {
        candidate.standing = STANDING_MISFIT;
    }
    return candidate;
}

// The rounds or requests on which the engine sides with one replay against another.
typedef struct {
    double wins, losses;
} Contest;

static void contest_rounds(Contest *contest, const RoundMap *engine, const RoundMap *best,
                           const RoundMap *rival, size_t trace) {
    for (int cell = 0; cell < round_map_tokens(engine, trace); cell++) {
        int seen = round_map_outcome(engine, trace, cell);
        int first = round_map_outcome(best, trace, cell);
        int second = round_map_outcome(rival, trace, cell);
        if (seen == NO_ROUND || first == NO_ROUND || second == NO_ROUND || first == second)
            continue;
        contest->wins += seen == first;
        contest->losses += seen == second;
    }
}

static Contest contest_between(const HypothesisTrial *trial, const RoundMap *first,
                               const RoundMap *second) {
    const Evidence *evidence = trial->evidence;
    Contest contest = {0};
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        if (!evidence->included[trace]) continue;
        if (trial->detail == DETAIL_ROUNDS) {
            contest_rounds(&contest, &evidence->rounds, first, second, trace);
            continue;
        }
        double lead =
            request_distance(evidence, second, trace) - request_distance(evidence, first, trace);
        contest.wins += lead > 0;
        contest.losses += lead < 0;
    }
    return contest;
}

// Were the rival true, only a near-tie could side with `best`, and that is at most as likely as
// not.
static double beaten_p(const HypothesisTrial *trial, const Candidate *best,
                       const Candidate *rival) {
    if (trial->detail < DETAIL_REQUESTS) {
        if (is_approximate(rival->hypothesis)) return 1; // its distance is not on the same scale
        return gsl_cdf_ugaussian_Q(sqrt(fmax(rival->distance - best->distance, 0)));
    }
    Contest contest = contest_between(trial, &best->hypothesis->rounds, &rival->hypothesis->rounds);
    bool clears_exactly = best->hypothesis == trial->correct &&
                          trial->near_ties <= FP32_NEAR_TIES && !is_approximate(rival->hypothesis);
    return binomial_tail(contest.wins, contest.wins + contest.losses,
                         clears_exactly ? FP32_SIDING : 0.5);
}

// Whether the only fault that fits may be named. An approximate one bends to fit many others.
static bool is_telling(const HypothesisTrial *trial, const Candidate *fault,
                       const Candidate *correct) {
    bool approximate = is_approximate(fault->hypothesis);
    if (trial->detail < DETAIL_REQUESTS) {
        return !approximate && correct->distance - fault->distance >= NAMING_CHI_SQUARE;
    }
    if (!approximate) return true;
    Contest contest = contest_between(trial, &fault->hypothesis->rounds, &trial->correct->rounds);
    return binomial_tail(contest.wins, contest.wins + contest.losses, CHANCE_SIDING) <
           CLEARING_LEVEL;
}

// Ties keep the order of the hypotheses, so the correct drafter wins them.
static int by_fit(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    bool a_idle = a->standing == STANDING_NO_EFFECT, b_idle = b->standing == STANDING_NO_EFFECT;
    if (a_idle != b_idle) return a_idle - b_idle;
    if (a->distance != b->distance) return a->distance < b->distance ? -1 : 1;
    return (a->hypothesis > b->hypothesis) - (a->hypothesis < b->hypothesis);
}

static int fitting_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    int order = (b->standing == STANDING_FITS) - (a->standing == STANDING_FITS);
    return order ? order : by_fit(left, right);
}

static void rank(Diagnosis *diagnosis, const HypothesisTrial *trial) {
    Candidate *ranking = diagnosis->ranking, *end = ranking + diagnosis->count;
    qsort(ranking, diagnosis->count, sizeof(Candidate), by_fit);
    double level = ranking->hypothesis == trial->correct ? CLEARING_LEVEL : NAMING_LEVEL;
    for (Candidate *rival = ranking + 1; rival < end; rival++) {
        rival->beaten_p = beaten_p(trial, ranking, rival);
        if (rival->standing == STANDING_FITS && rival->beaten_p < level) {
            rival->standing = STANDING_BEATEN;
        }
    }
}

static void decide(Diagnosis *diagnosis, const HypothesisTrial *trial) {
    Candidate *ranking = diagnosis->ranking, *end = ranking + diagnosis->count;
    qsort(ranking, diagnosis->count, sizeof(Candidate), fitting_first);
    size_t fitting = 0;
    for (const Candidate *candidate = ranking; candidate < end; candidate++) {
        fitting += candidate->standing == STANDING_FITS;
        if (candidate->hypothesis != trial->correct) continue;
        diagnosis->correct = candidate;
        diagnosis->consistent = candidate->standing == STANDING_FITS;
    }
    bool clear = diagnosis->consistent || is_telling(trial, ranking, diagnosis->correct);
    diagnosis->verdict = fitting == 0            ? VERDICT_NONE_OF_THESE
                         : fitting > 1 || !clear ? VERDICT_CANNOT_TELL
                         : diagnosis->consistent ? VERDICT_CORRECT
                                                 : VERDICT_FAULT;
}

static bool tells_collapses_apart(const Diagnosis *diagnosis, const HypothesisTrial *trial) {
    const Totals *totals = &trial->evidence->totals;
    PredictedTotals own =
        predict_totals(&diagnosis->ranking->hypothesis->rounds, trial->evidence->included);
    TotalsFit fit = fit_totals(totals, &own, trial->leeway);
    double expected = (fit.length - 1) * totals->drafts;
    return diagnosis->verdict == VERDICT_FAULT && fit.coverage == 1 &&
           totals->accepted >= MIN_TELLING_DRAFTS &&
           fabs(totals->accepted - expected) <= 1 + TELLING_TOLERANCE * expected;
}

// Pooled counts may fit a replay that does not show what the engine does.
static void heed_symptoms(Diagnosis *diagnosis, const HypothesisTrial *trial) {
    Symptoms symptoms =
        symptoms_find(&(SymptomSearch){.evidence = trial->evidence,
                                       .correct = &trial->correct->rounds,
                                       .correct_totals = &trial->correct_totals,
                                       .correct_length = diagnosis->correct->length,
                                       .sampled_drafts = diagnosis->options.sampled_drafts,
                                       .consistent = diagnosis->consistent});
    if (symptoms.in_no_replay && (diagnosis->consistent || trial->detail < DETAIL_REQUESTS)) {
        for (size_t i = 0; i < diagnosis->count; i++) {
            Standing *standing = &diagnosis->ranking[i].standing;
            if (*standing == STANDING_FITS || *standing == STANDING_BEATEN)
                *standing = STANDING_MISFIT;
        }
        decide(diagnosis, trial);
    }
    diagnosis->look_alike =
        symptoms.look_alike || (symptoms.collapsed && !tells_collapses_apart(diagnosis, trial));
    if (diagnosis->look_alike) diagnosis->verdict = VERDICT_CANNOT_TELL;
    const Candidate *first = diagnosis->ranking, *correct = diagnosis->correct;
    diagnosis->explained = symptoms.have_causes;
    // By one number, the closest fault is only the one of that size.
    if (diagnosis->verdict == VERDICT_NONE_OF_THESE && !diagnosis->explained &&
        trial->evidence->totals.positions &&
        totals_length(&trial->evidence->totals) < correct->length &&
        first->distance < CLOSEST_SHARE * correct->distance) {
        diagnosis->closest = first;
    }
    diagnosis->symptoms = symptoms_take(&symptoms, diagnosis->verdict != VERDICT_FAULT);
}

// How the engine counts last rounds is known only through the replay that fits best.
static void count_alike(Diagnosis *diagnosis) {
    double correct = diagnosis->ranking->length / (1 + diagnosis->ranking->cost);
    for (size_t i = 0; i < diagnosis->count; i++) {
        diagnosis->ranking[i].length = correct * (1 + diagnosis->ranking[i].cost);
    }
}

static void add_notes(Diagnosis *diagnosis, const HypothesisTrial *trial) {
    json_t *notes = diagnosis->notes;
    double coverage =
        fit_totals(&trial->evidence->totals, &trial->correct_totals, trial->leeway).coverage;
    if (isnan(coverage)) {
        notes_add(notes,
                  "The report has no counts, so it may not cover just these traces. They are "
                  "taken as a sample of its workload, which shows only large faults.");
    } else if (coverage != 1) {
        notes_add(notes,
                  "The counts cover %.3g times the tokens of the traces, so both are taken as "
                  "samples of one workload. Counts of just these traces would show more.",
                  coverage);
    }
    if (diagnosis->options.sampled_drafts) {
        notes_add(notes, "Drafts are sampled, so only totals are compared.");
    }
}

void diagnose(Diagnosis *diagnosis, const Evidence *evidence, const Hypothesis *hypotheses,
              size_t count, DiagnosisOptions options) {
    HypothesisTrial trial = {.evidence = evidence,
                             .detail = evidence->detail,
                             .leeway = {DISPERSION_PER_NEAR_TIE * options.near_ties,
                                        BIAS_PER_NEAR_TIE * options.near_ties},
                             .near_ties = options.near_ties,
                             .correct = hypotheses,
                             .correct_totals =
                                 predict_totals(&hypotheses->rounds, evidence->included)};
    if (options.sampled_drafts) {
        trial.detail = evidence->totals.positions ? DETAIL_POSITIONS : DETAIL_MEAN;
        trial.leeway.dispersion += SAMPLED_DISPERSION;
    }
    *diagnosis = (Diagnosis){.evidence = evidence,
                             .options = options,
                             .detail = trial.detail,
                             .ranking = NEW(Candidate, count),
                             .count = count,
                             .notes = json_copy(evidence->notes)};
    for (size_t i = 0; i < count; i++) diagnosis->ranking[i] = measure(&trial, &hypotheses[i]);
    rank(diagnosis, &trial);
    decide(diagnosis, &trial);
    count_alike(diagnosis);
    heed_symptoms(diagnosis, &trial);
    diagnosis->length_error = length_error(&evidence->totals, &trial.correct_totals, trial.leeway);
    add_notes(diagnosis, &trial);
}

void diagnosis_free(Diagnosis *diagnosis) {
    free(diagnosis->ranking);
    json_decref(diagnosis->symptoms);
    json_decref(diagnosis->notes);
    json_decref(diagnosis->fitting_engines);
    *diagnosis = (Diagnosis){0};
}
