#include "analysis/advise/advise.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"
#include "analysis/stats/summary.h"
#include "base/clock.h"

#include <math.h>
#include <stdio.h>

// Runs that differ only in batch size, device or dtype agree far more closely than this.
#define MAX_ACCEPTANCE_SPREAD 0.02

static const Estimate unknown = {NAN, NAN, NAN};

static int draft_length_of(const Result *result) {
    return (int)json_int_or(result->row, "draft_length", -1);
}

static bool text_is(const Result *result, const char *key, const char *value) {
    return string_equals(json_text_or(result->row, key, value), value);
}

// A correct drafter that keeps to one draft length.
static bool is_ordinary(const Result *result) {
    return text_is(result, "fault", "none") && text_is(result, "draft_length_by_batch", "none") &&
           !string_equals(json_text_or(result->row, "padding", NULL), "padded_stale");
}

static bool gives_acceptance(const Result *result) {
    static const char *const unreal[] = {"synthetic", "scripted", "one-rank", "fewer-layers"};
    for (size_t i = 0; i < COUNT_OF(unreal); i++) {
        if (row_has_label(result->row, unreal[i])) return false;
    }
    return draft_length_of(result) > 0 && json_object_get(result->row, "tokens_per_round") &&
           is_ordinary(result) && json_int_or(result->row, "steady_steps", 0) == 0 &&
           json_int_or(result->row, "speculate_below_batch", 0) == 0;
}

// Scans are made for this, so where there are any, replays give only their times.
bool advice_open(Advice *advice, const Results *results, const AdviceOptions *options, Error *err) {
    Results scans = {0}, others = {0};
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        if (!gives_acceptance(result) || !filter_accepts(&options->acceptance, result->row))
            continue;
        view_add(text_is(result, "mode", "scan") ? &scans : &others, result);
    }
    view_free(scans.count ? &others : &scans);
    *advice = (Advice){.options = options, .acceptance = scans.count ? scans : others};
    return results_check_filter(results, &options->acceptance, err) &&
           (advice->acceptance.count > 0 ||
            error_input(err, "no run gives acceptance: that takes a scan, or a replay without "
                             "steady_steps, of a real checkpoint with a correct drafter"));
}

Results advice_timed_runs(const Results *results, const AdviceOptions *options) {
    Results view = {0};
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        if (draft_length_of(result) >= 0 && json_object_get(result->row, "round_us") &&
            is_ordinary(result) && filter_accepts(&options->latency, result->row)) {
            view_add(&view, result);
        }
    }
    return view;
}

static int by_draft_length(const void *a, const void *b) {
    return draft_length_of(a) - draft_length_of(b);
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
        Partners alike = pairing_partners(&pairing, first);
        for (size_t n = 0; n < alike.count; n++) {
            size_t i = alike.items[n];
            if (placed[i]) continue;
            placed[i] = draft_length_of(&timed->items[i]) > 0;
            view_add(members, &timed->items[i]);
        }
        qsort(members->items, members->count, sizeof(Result), by_draft_length);
    }
    free(placed);
    pairing_free(&pairing);
}

static char *yield_key(const Result *run, int draft_length) {
    return string_format("%d %s", draft_length, json_text_or(run->row, "drafter", ""));
}

// By drafter and draft length: the `first` run that gives acceptance, and any `rival` that
// disagrees with it.
static json_t *index_acceptance(const Results *acceptance) {
    json_t *index = json_object();
    for (size_t i = 0; i < acceptance->count; i++) {
        const Result *run = &acceptance->items[i];
        char *key = yield_key(run, draft_length_of(run));
        json_t *entry = json_object_get(index, key);
        if (!entry) json_object_set_new(index, key, json_pack("{sI}", "first", (json_int_t)i));
        free(key);
        if (!entry || json_object_get(entry, "rival")) continue;
        const json_t *first = acceptance->items[json_int_or(entry, "first", 0)].row;
        double ratio = json_real_or(run->row, "tokens_per_round", NAN) /
                       json_real_or(first, "tokens_per_round", NAN);
        if (fabs(ratio - 1) > MAX_ACCEPTANCE_SPREAD) json_put_int(entry, "rival", (int64_t)i);
    }
    return index;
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

// Half an interval's width over its value; 0 where there is no interval.
static double spread_of(Estimate estimate) {
    return fmax((estimate.high - estimate.low) / 2 / estimate.value, 0);
}

static Estimate spread_by(double value, double spread) {
    if (!(spread > 0)) return (Estimate){value, NAN, NAN};
    return (Estimate){value, value * fmax(1 - spread, 0), value * (1 + spread)};
}

// Leaves the prediction's yield alone where no run has that drafter and draft length.
static bool find_yield(const Advice *advice, const json_t *index, Scenario *scenario,
                       Prediction *prediction, Error *err) {
    char *key = yield_key(scenario_example(scenario), prediction->draft_length);
    const json_t *entry = json_object_get(index, key);
    free(key);
    if (!entry) return true;
    size_t first = (size_t)json_int_or(entry, "first", 0);
    if (json_object_get(entry, "rival")) {
        return refuse_ambiguity(&advice->acceptance, first, (size_t)json_int_or(entry, "rival", 0),
                                err);
    }
    scenario->acceptance = &advice->acceptance.items[first];
    Estimate yield = get_estimate(scenario->acceptance->row, "tokens_per_round");
    Estimate length = get_estimate(scenario->acceptance->row, "acceptance_length");
    prediction->tokens_per_round =
        isfinite(yield.low) ? yield : spread_by(yield.value, spread_of(length));
    return true;
}

// Linear between timed draft lengths. Never from length 0, which runs no drafter at all. Returns
// the run of that length, or the next above it.
static const Result *find_time(const Scenario *scenario, Prediction *prediction) {
    const Result *high = scenario->timed.items;
    while (draft_length_of(high) < prediction->draft_length) high++;
    const Result *low = high;
    double share = 0;
    prediction->interpolated = draft_length_of(high) != prediction->draft_length;
    if (prediction->interpolated && high > scenario->timed.items && draft_length_of(high - 1) > 0) {
        low = high - 1;
        share = (double)(prediction->draft_length - draft_length_of(low)) /
                (draft_length_of(high) - draft_length_of(low));
    } else if (prediction->interpolated) {
        share = NAN;
    }
    Estimate below = full_round_us(low), above = full_round_us(high);
    double own_us = prediction->own_round_us = (1 - share) * below.value + share * above.value;
    prediction->batch = (1 - share) * json_real_or(low->row, "mean_batch", NAN) +
                        share * json_real_or(high->row, "mean_batch", NAN);
    double round_us = step_cost_us(scenario->cost, own_us, prediction->draft_length);
    double spread = fmax(spread_of(below), spread_of(above)) * scenario->cost.scale * own_us;
    prediction->round_us = spread_by(round_us, spread / round_us);
    return high;
}

static Estimate served_latency(const Advice *advice, const Result *run, const char *name) {
    char figure[32];
    snprintf(figure, sizeof figure, "%s_p%d_ms", name, advice->options->served_percentile);
    return get_estimate(run->row, figure);
}

// The spreads of acceptance, of the times and of the calibration are independent.
static void derive_latencies(const Advice *advice, const Result *run, Prediction *prediction) {
    const AdviceOptions *options = advice->options;
    const Calibration *calibration = options->calibration;
    double misfit = calibration ? fmax(calibration->fit_error, calibration->held_out_error) : 0;
    Estimate *round = &prediction->round_us, yield = prediction->tokens_per_round;
    *round = spread_by(round->value, hypot(spread_of(*round), misfit));
    double spread = hypot(spread_of(*round), spread_of(yield));
    prediction->tokens_per_s =
        spread_by(prediction->batch * yield.value * MICROSECONDS_PER_SECOND / round->value, spread);
    prediction->tpot_ms = spread_by(round->value / yield.value / 1e3, spread);
    if (options->served_percentile) {
        Estimate tpot = served_latency(advice, run, "tpot");
        Estimate ttft = served_latency(advice, run, "ttft");
        prediction->tpot_ms =
            spread_by(tpot.value, hypot(spread_of(tpot), hypot(spread_of(yield), misfit)));
        prediction->ttft_ms = spread_by(ttft.value, hypot(spread_of(ttft), misfit));
    }
    prediction->meets_target = !(prediction->tpot_ms.value > options->tpot_ms) &&
                               !(prediction->ttft_ms.value > options->ttft_ms);
}

// Arrivals fix the throughput, so there the faster is the one with the shorter time per token.
static Estimate speed_of(const Advice *advice, const Prediction *prediction) {
    Estimate tpot = prediction->tpot_ms;
    return advice->options->served_percentile ? spread_by(1 / tpot.value, spread_of(tpot))
                                              : prediction->tokens_per_s;
}

static double overshoot(const AdviceOptions *options, const Prediction *prediction) {
    return fmax(prediction->tpot_ms.value / options->tpot_ms,
                prediction->ttft_ms.value / options->ttft_ms);
}

// The fastest that meets the targets, or else the nearest to them.
static bool is_better(const Advice *advice, const Prediction *a, const Prediction *b) {
    if (a->meets_target != b->meets_target) return a->meets_target;
    return a->meets_target ? speed_of(advice, a).value > speed_of(advice, b).value
                           : overshoot(advice->options, a) < overshoot(advice->options, b);
}

static void add_prediction(const Advice *advice, Scenario *scenario, Prediction prediction) {
    Prediction *all = scenario->predictions;
    if (prediction.draft_length == 0) {
        prediction.speedup = spread_by(1, 0);
    } else if (scenario->count > 0 && all[0].draft_length == 0) {
        Estimate own = speed_of(advice, &prediction), plain = speed_of(advice, &all[0]);
        prediction.speedup =
            spread_by(own.value / plain.value, hypot(spread_of(own), spread_of(plain)));
    }
    if (scenario->count > 0 && is_better(advice, &prediction, &all[scenario->best]))
        scenario->best = scenario->count;
    all[scenario->count++] = prediction;
}

static StepCost cost_for(const AdviceOptions *options, const Result *timed) {
    if (options->calibration) return options->calibration->cost;
    return (StepCost){.scale = 1,
                      .step_us = isnan(options->host_overhead_us)
                                     ? json_real_or(timed->row, "host_overhead_us", 0)
                                     : options->host_overhead_us};
}

static bool predict(const Advice *advice, const json_t *index, Scenario *scenario, Error *err) {
    const Result *example = scenario_example(scenario);
    bool served = advice->options->served_percentile;
    scenario->cost = cost_for(advice->options, example);
    scenario->predictions = NEW(Prediction, (size_t)draft_length_of(example) + 1);
    for (int length = 0; length <= draft_length_of(example); length++) {
        Prediction prediction = {.draft_length = length,
                                 .tokens_per_round = spread_by(length == 0 ? 1 : NAN, 0),
                                 .speedup = unknown,
                                 .ttft_ms = unknown};
        const Result *run = find_time(scenario, &prediction);
        if (served && prediction.interpolated) continue;
        if (!find_yield(advice, index, scenario, &prediction, err)) return false;
        derive_latencies(advice, run, &prediction);
        if (isfinite(speed_of(advice, &prediction).value) &&
            isfinite(prediction.tokens_per_s.value))
            add_prediction(advice, scenario, prediction);
    }
    if (scenario->count > 0 && scenario->predictions[scenario->count - 1].draft_length > 0)
        return true;
    return error_input(
        err,
        "no run gives the %s drafter's acceptance at the draft lengths that were timed (up to %d); "
        "scan them, or leave those runs out with --latency key=value",
        json_text_or(example->row, "drafter", "same"), draft_length_of(example));
}

bool advice_predict(Advice *advice, const Results *timed, Error *err) {
    find_scenarios(timed, advice);
    bool ok = advice->count > 0 ||
              error_input(err, "no run gives step times: that takes a replay with draft_length "
                               "above 0; with --model, advise runs them");
    json_t *index = index_acceptance(&advice->acceptance);
    for (size_t i = 0; ok && i < advice->count; i++)
        ok = predict(advice, index, &advice->scenarios[i], err);
    json_decref(index);
    return ok;
}

Results advice_examples(const Advice *advice) {
    Results view = {0};
    for (size_t i = 0; i < advice->count; i++)
        view_add(&view, scenario_example(&advice->scenarios[i]));
    return view;
}

Results advice_sources(const Advice *advice) {
    Results view = {0};
    for (size_t i = 0; i <= advice->count; i++) {
        const Results *runs = i < advice->count ? &advice->scenarios[i].timed : &advice->acceptance;
        for (size_t j = 0; j < runs->count; j++) view_add(&view, &runs->items[j]);
    }
    view_drop_duplicates(&view);
    return view;
}

void advice_free(Advice *advice) {
    for (size_t i = 0; i < advice->count; i++) {
        view_free(&advice->scenarios[i].timed);
        free(advice->scenarios[i].predictions);
    }
    for (size_t i = 0; i < advice->deployment_count; i++) {
        free(advice->deployments[i].vllm_args);
        free(advice->deployments[i].sglang_args);
        free(advice->deployments[i].sglang_adaptive_config);
        json_decref(advice->deployments[i].caveats);
    }
    free(advice->deployments);
    free(advice->scenarios);
    view_free(&advice->acceptance);
    *advice = (Advice){0};
}
