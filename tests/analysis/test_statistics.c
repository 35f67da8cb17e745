#include "analysis/stats/statistics.h"
#include "base/random.h"
#include "tests/support/made_up_runs.h"

TestSuite(statistics, .timeout = 120);

enum { TRACES = 48, TRIALS = 200 };

typedef struct {
    double yield[TRACES], drafts[TRACES];
} Workload;

// Traces of very different lengths, whose true acceptance length is 2.5 + `shift`.
static Ratio draw(Workload *workload, Rng *rng, double shift) {
    for (int i = 0; i < TRACES; i++) {
        workload->drafts[i] = rng_between(rng, 10, 200);
        workload->yield[i] = workload->drafts[i] * (2 + shift + rng_uniform(rng));
    }
    return (Ratio){workload->yield, workload->drafts, TRACES};
}

Test(statistics, the_interval_covers_the_truth_about_95_times_in_100) {
    int covered = 0;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        Workload workload;
        Estimate estimate = bootstrap_ratio(draw(&workload, &(Rng){.key = seed}, 0));
        covered += estimate.low <= 2.5 && 2.5 <= estimate.high;
    }
    cr_assert(covered >= 180 && covered <= 197, "%d of %d", covered, TRIALS);
}

Test(statistics, false_alarms_and_power_are_as_stated) {
    int alarms = 0, found = 0;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        Rng rng = {.key = seed};
        Workload a, b;
        Ratio baseline = draw(&a, &rng, 0);
        Change none = paired_change(baseline, draw(&b, &rng, 0), CHANGE_RELATIVE);
        alarms += change_p_value(&none, 0) <= 0.05;
        double drop = change_detectable(&none, 0.05);
        Change real = paired_change(baseline, draw(&b, &rng, -2.5 * drop), CHANGE_RELATIVE);
        found += change_p_value(&real, 0) <= 0.05;
    }
    cr_assert(alarms >= 3 && alarms <= 18, "%d false alarms", alarms);
    cr_assert(found >= 145 && found <= 178, "%d found", found);
}

Test(statistics, a_few_near_ties_that_fall_one_way_prove_nothing) {
    Workload a;
    Ratio baseline = draw(&a, &(Rng){.key = 1}, 0);
    Workload b = a;
    for (int differing = 0; differing <= 4; differing++) {
        Change change =
            paired_change(baseline, (Ratio){b.yield, b.drafts, TRACES}, CHANGE_RELATIVE);
        cr_assert_gt(change_p_value(&change, 0), 0.05, "%d traces", differing);
        b.yield[differing]--;
    }
}

Test(statistics, one_trace_has_a_value_but_no_interval) {
    Estimate estimate = bootstrap_ratio((Ratio){(double[]){6}, (double[]){3}, 1});
    cr_assert(estimate.value == 2 && isnan(estimate.low) && isnan(estimate.high));
}

Test(statistics, holm_steps_down_and_never_falls) {
    double p[] = {0.04, 0.01, 0.03, 0.005, 0.9}, want[] = {0.09, 0.04, 0.09, 0.025, 0.9};
    holm_adjust(p, COUNT_OF(p));
    for (size_t i = 0; i < COUNT_OF(p); i++) assert_close(p[i], want[i], 1e-12);
}

Test(statistics, repeats_get_students_and_welchs_intervals) {
    const double before[] = {9, 10, 11}, after[] = {18, 20, 22};
    assert_close(mean_interval(before, 3).high, 10 + 4.302653 / sqrt(3), 1e-5);
    Change change = unpaired_change(before, 3, after, 3);
    assert_close(change.degrees_of_freedom, 4, 1e-9);
    assert_close(change.estimate.low, 1 - 2.776445 * 2 * sqrt(2 * 0.01 / 3), 1e-5);
    change = unpaired_change(before, 1, after, 3);
    cr_assert(isnan(change.estimate.low) && change_p_value(&change, 0) == 1);
}
