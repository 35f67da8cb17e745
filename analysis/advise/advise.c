#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"
#include "base/clock.h"

#include <math.h>

// Runs that differ only in batch size, device or dtype agree far more closely than this.
#define MAX_ACCEPTANCE_SPREAD 0.02

static int draft_length_of(const Result *result) {
    return (int)json_int_or(result->row, "draft_length", -1);
}

static bool has_bug(const Result *result) {
    return !string_equals(json_text_or(result->row, "fault", "none"), "none") ||
           row_has_text(result->row, "padding", "padded_stale");
}

static bool gives_acceptance(const Result *result) {
    static const char *const unreal[] = {"synthetic", "scripted", "one-rank", "fewer-layers"};
    for (size_t i = 0; i < COUNT_OF(unreal); i++) {
        if (row_has_label(result->row, unreal[i])) return false;
    }
    return draft_length_of(result) > 0 && json_object_get(result->row, "tokens_per_round") &&
           !has_bug(result) && json_int_or(result->row, "steady_steps", 0) == 0 &&
           json_int_or(result->row, "speculate_below_batch", 0) == 0;
}

// Scans are made for this, so where there are any, replays give only their times.
static Results acceptance_runs(const Results *results, const Filter *filter) {
    Results scans = {0}, others = {0};
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        if (!gives_acceptance(result) || !filter_accepts(filter, result->row)) continue;
        view_add(row_has_text(result->row, "mode", "scan") ? &scans : &others, result);
    }
    view_free(scans.count ? &others : &scans);
    return scans.count ? scans : others;
}

static int by_draft_length(const void *a, const void *b) {
    return draft_length_of(a) - draft_length_of(b);
}

static Results timed_runs(const Results *results, const Filter *filter) {
    Results view = {0};
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        if (draft_length_of(result) >= 0 && json_object_get(result->row, "round_us") &&
            !has_bug(result) && filter_accepts(filter, result->row)) {
            view_add(&view, result);
        }
    }
    return view;
}

// A plain run joins every scenario that it is like; any other run joins one.
static void find_scenarios(const Results *timed, Advice *advice) {
    Pairing pairing = pairing_new(timed, timed, NAMES("draft_length"));
    pairing_require(&pairing, "device_name");
    bool *placed = NEW(bool, timed->count);
    for (size_t first = 0; first < timed->count; first++) {
        if (placed[first] || draft_length_of(&timed->items[first]) == 0) continue;
        advice->scenarios =
            grow(advice->scenarios, &advice->capacity, advice->count + 1, sizeof(Scenario));
        Results *members = &advice->scenarios[advice->count++].timed;
        for (size_t i = 0; i < timed->count; i++) {
            if (placed[i] || !pairing_holds(&pairing, first, i)) continue;
            placed[i] = draft_length_of(&timed->items[i]) > 0;
            view_add(members, &timed->items[i]);
        }
        qsort(members->items, members->count, sizeof(Result), by_draft_length);
    }
    free(placed);
    pairing_free(&pairing);
}

const Result *scenario_example(const Scenario *scenario) {
    return &scenario->timed.items[scenario->timed.count - 1];
}

static bool refuse_ambiguity(const Results *acceptance, size_t a, size_t b, Error *err) {
    Pairing pairing = pairing_new(acceptance, acceptance, NULL);
    Text names = {0};
    pairing_distance(&pairing, a, b, &names);
    error_set(
        err, ERROR_INPUT,
        "two runs give different acceptance at draft length %d (they differ in %s); choose with "
        "--acceptance key=value",
        draft_length_of(&acceptance->items[a]),
        names.length ? text_string(&names) : "build or device");
    text_free(&names);
    pairing_free(&pairing);
    return false;
}

// Leaves NAN where no run has that drafter and draft length.
static bool find_yield(const Results *acceptance, const Result *timed, Prediction *prediction,
                       Error *err) {
    size_t first = SIZE_MAX;
    prediction->tokens_per_round = prediction->draft_length == 0 ? 1 : NAN;
    for (size_t i = 0; i < acceptance->count; i++) {
        const Result *run = &acceptance->items[i];
        if (draft_length_of(run) != prediction->draft_length ||
            !results_share(run, timed, "drafter"))
            continue;
        double yield = json_real_or(run->row, "tokens_per_round", NAN);
        if (first == SIZE_MAX) {
            first = i;
            prediction->tokens_per_round = yield;
        } else if (fabs(yield / prediction->tokens_per_round - 1) > MAX_ACCEPTANCE_SPREAD) {
            return refuse_ambiguity(acceptance, first, i, err);
        }
    }
    return true;
}

// With fewer layers the drafter's share of a round is far too large, so the estimate is used.
static double round_time(const Result *result) {
    return json_real_or(result->row, "estimated_full_round_us",
                        json_real_or(result->row, "round_us", NAN));
}

// Linear between timed draft lengths. Never from length 0, which runs no drafter at all.
static void find_time(const Results *timed, Prediction *prediction) {
    size_t above = 0;
    while (draft_length_of(&timed->items[above]) < prediction->draft_length) above++;
    const Result *high = &timed->items[above], *low = high;
    double share = 0;
    prediction->interpolated = draft_length_of(high) != prediction->draft_length;
    if (prediction->interpolated && above > 0 && draft_length_of(high - 1) > 0) {
        low = high - 1;
        share = (double)(prediction->draft_length - draft_length_of(low)) /
                (draft_length_of(high) - draft_length_of(low));
    } else if (prediction->interpolated) {
        share = NAN;
    }
    prediction->round_us = (1 - share) * round_time(low) + share * round_time(high);
    prediction->batch = (1 - share) * json_real_or(low->row, "mean_batch", NAN) +
                        share * json_real_or(high->row, "mean_batch", NAN);
}

static bool predict(Scenario *scenario, const Results *acceptance, double overhead_us, Error *err) {
    const Result *example = scenario_example(scenario);
    scenario->host_overhead_us =
        isnan(overhead_us) ? json_real_or(example->row, "host_overhead_us", 0) : overhead_us;
    scenario->predictions = NEW(Prediction, (size_t)draft_length_of(example) + 1);
    double plain_rate = NAN;
    for (int length = 0; length <= draft_length_of(example); length++) {
        Prediction prediction = {.draft_length = length};
        find_time(&scenario->timed, &prediction);
        if (!find_yield(acceptance, example, &prediction, err)) return false;
        prediction.tokens_per_s = prediction.batch * prediction.tokens_per_round *
                                  MICROSECONDS_PER_SECOND /
                                  (prediction.round_us + scenario->host_overhead_us);
        if (!isfinite(prediction.tokens_per_s)) continue;
        if (length == 0) plain_rate = prediction.tokens_per_s;
        prediction.speedup = prediction.tokens_per_s / plain_rate;
        if (prediction.tokens_per_s > scenario->predictions[scenario->best].tokens_per_s) {
            scenario->best = scenario->count;
        }
        scenario->predictions[scenario->count++] = prediction;
    }
    if (scenario->count > 0 && scenario->predictions[scenario->count - 1].draft_length > 0)
        return true;
    return error_input(
        err,
        "no run gives the %s drafter's acceptance at the draft lengths that were timed (up to %d); "
        "scan them, or leave those runs out with --latency key=value",
        json_text_or(example->row, "drafter", "same"), draft_length_of(example));
}

bool advise(const Results *results, const AdviceOptions *options, Advice *advice, Error *err) {
    *advice = (Advice){.acceptance = acceptance_runs(results, &options->acceptance)};
    if (!results_check_filter(results, &options->acceptance, err) ||
        !results_check_filter(results, &options->latency, err)) {
        return false;
    }
    if (advice->acceptance.count == 0) {
        return error_input(err, "no run gives acceptance: that takes a scan, or a replay without "
                                "steady_steps, of a real checkpoint with a correct drafter");
    }
    Results timed = timed_runs(results, &options->latency);
    find_scenarios(&timed, advice);
    view_free(&timed);
    if (advice->count == 0) {
        return error_input(err,
                           "no run gives step times: that takes a replay with draft_length above "
                           "0, for which synthetic weights will do");
    }
    for (size_t i = 0; i < advice->count; i++) {
        if (!predict(&advice->scenarios[i], &advice->acceptance, options->host_overhead_us, err))
            return false;
    }
    return true;
}

void advice_free(Advice *advice) {
    for (size_t i = 0; i < advice->count; i++) {
        view_free(&advice->scenarios[i].timed);
        free(advice->scenarios[i].predictions);
    }
    free(advice->scenarios);
    view_free(&advice->acceptance);
    *advice = (Advice){0};
}
