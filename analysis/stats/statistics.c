#include "analysis/stats/statistics.h"

#include "base/memory.h"
#include "base/random.h"

#include <gsl/gsl_cdf.h>
#include <gsl/gsl_rng.h>
#include <gsl/gsl_sort.h>
#include <gsl/gsl_statistics_double.h>
#include <math.h>

enum { PARALLEL_TRACES = 128, BOOTSTRAP_SEED = 29845 };
#define TAIL ((1 - CONFIDENCE) / 2)

void sample_add(Sample *sample, double value) {
    if (!isfinite(value)) return;
    sample->values = grow(sample->values, &sample->capacity, sample->count + 1, sizeof(double));
    sample->values[sample->count++] = value;
    sample->sorted = false;
}

double sample_quantile(Sample *sample, double share) {
    if (sample->count == 0) return NAN;
    if (!sample->sorted) gsl_sort(sample->values, 1, sample->count);
    sample->sorted = true;
    return gsl_stats_quantile_from_sorted_data(sample->values, 1, sample->count, share);
}

double sample_mean(const Sample *sample) {
    return sample->count ? gsl_stats_mean(sample->values, 1, sample->count) : NAN;
}

void sample_free(Sample *sample) {
    free(sample->values);
    *sample = (Sample){0};
}

// Over the entries in `picks`, or over all if that is NULL.
static double pooled(Ratio ratio, const size_t *picks) {
    double numerator = 0, denominator = 0;
    for (size_t i = 0; i < ratio.count; i++) {
        numerator += ratio.numerators[picks ? picks[i] : i];
        denominator += ratio.denominators[picks ? picks[i] : i];
    }
    return denominator > 0 ? numerator / denominator : NAN;
}

// One ratio, or its change from a baseline.
typedef struct {
    Ratio ratio;
    const Ratio *baseline;
    ChangeScale scale;
} Statistic;

static double evaluate(const Statistic *statistic, const size_t *picks) {
    double value = pooled(statistic->ratio, picks);
    if (!statistic->baseline) return value;
    double baseline = pooled(*statistic->baseline, picks);
    return statistic->scale == CHANGE_RELATIVE ? value / baseline - 1 : value - baseline;
}

// Each resample has its own seed, so the number of threads changes nothing.
static void resample_all(const Statistic *statistic, double *values) {
    size_t count = statistic->ratio.count;
#pragma omp parallel if (count >= PARALLEL_TRACES)
    {
        gsl_rng *rng = gsl_rng_alloc(gsl_rng_taus2);
        size_t *picks = NEW(size_t, count);
#pragma omp for
        for (int resample = 0; resample < BOOTSTRAP_RESAMPLES; resample++) {
            gsl_rng_set(rng, (uint32_t)random_key(BOOTSTRAP_SEED, resample));
            for (size_t i = 0; i < count; i++) picks[i] = (size_t)(gsl_rng_uniform(rng) * count);
            values[resample] = evaluate(statistic, picks);
        }
        free(picks);
        gsl_rng_free(rng);
    }
}

static Estimate bootstrap(const Statistic *statistic, double *standard_error) {
    size_t count = statistic->ratio.count;
    Estimate estimate = {.value = evaluate(statistic, NULL), .low = NAN, .high = NAN};
    *standard_error = NAN;
    if (count < 2 || !isfinite(estimate.value)) return estimate;

    double values[BOOTSTRAP_RESAMPLES];
    resample_all(statistic, values);
    Sample resampled = {0};
    for (int i = 0; i < BOOTSTRAP_RESAMPLES; i++) sample_add(&resampled, values[i]);
    estimate.low = sample_quantile(&resampled, TAIL);
    estimate.high = sample_quantile(&resampled, 1 - TAIL);
    if (resampled.count > 1) {
        // Resampling understates the variance by (n - 1) / n.
        *standard_error =
            gsl_stats_sd(resampled.values, 1, resampled.count) * sqrt(count / (count - 1.0));
    }
    sample_free(&resampled);
    return estimate;
}

Estimate bootstrap_ratio(Ratio ratio) {
    double standard_error;
    return bootstrap(&(Statistic){.ratio = ratio}, &standard_error);
}

Change paired_change(Ratio baseline, Ratio candidate, ChangeScale scale) {
    Change change = {.baseline = pooled(baseline, NULL), .candidate = pooled(candidate, NULL)};
    Statistic statistic = {.ratio = candidate, .baseline = &baseline, .scale = scale};
    // Only traces that differ carry evidence, so a few near-ties that fall one way prove nothing.
    change.degrees_of_freedom = -1;
    for (size_t i = 0; i < baseline.count; i++) {
        change.degrees_of_freedom += baseline.numerators[i] != candidate.numerators[i] ||
                                     baseline.denominators[i] != candidate.denominators[i];
    }
    if (change.degrees_of_freedom < 0 && baseline.count > 1 && evaluate(&statistic, NULL) == 0)
        return change; // no resample would show a change
    change.estimate = bootstrap(&statistic, &change.standard_error);
    return change;
}

static Estimate student_interval(double value, double standard_error, double degrees_of_freedom) {
    double margin = NAN;
    if (degrees_of_freedom >= 1)
        margin = gsl_cdf_tdist_Qinv(TAIL, degrees_of_freedom) * standard_error;
    return (Estimate){.value = value, .low = value - margin, .high = value + margin};
}

static double variance_of_mean(const double *values, size_t count) {
    return count > 1 ? gsl_stats_variance(values, 1, count) / (double)count : NAN;
}

Estimate mean_interval(const double *values, size_t count) {
    double mean = count ? gsl_stats_mean(values, 1, count) : NAN;
    return student_interval(mean, sqrt(variance_of_mean(values, count)), (double)count - 1);
}

Change unpaired_change(const double *baseline, size_t baseline_count, const double *candidate,
                       size_t candidate_count) {
    Change change = {.baseline = mean_interval(baseline, baseline_count).value,
                     .candidate = mean_interval(candidate, candidate_count).value};
    double ratio = change.candidate / change.baseline;
    double a = variance_of_mean(baseline, baseline_count) / pow(change.baseline, 2);
    double b = variance_of_mean(candidate, candidate_count) / pow(change.candidate, 2);
    change.standard_error = ratio * sqrt(a + b);
    if (a + b > 0) {
        change.degrees_of_freedom = pow(a + b, 2) / (a * a / ((double)baseline_count - 1) +
                                                     b * b / ((double)candidate_count - 1));
    } else if (a + b == 0) {
        change.degrees_of_freedom = (double)(baseline_count + candidate_count - 2);
    }
    change.estimate = student_interval(ratio - 1, change.standard_error, change.degrees_of_freedom);
    return change;
}

static bool can_be_tested(const Change *change) {
    return change->degrees_of_freedom >= 1 && isfinite(change->standard_error);
}

double change_p_value(const Change *change, double expected) {
    double distance = fabs(change->estimate.value - expected);
    if (!can_be_tested(change) || !(distance > 0)) return 1;
    if (change->standard_error == 0) return 0;
    return 2 * gsl_cdf_tdist_Q(distance / change->standard_error, change->degrees_of_freedom);
}

double change_detectable(const Change *change, double alpha) {
    if (!can_be_tested(change)) return NAN;
    return (gsl_cdf_tdist_Qinv(alpha / 2, change->degrees_of_freedom) +
            gsl_cdf_tdist_Pinv(DETECTION_POWER, change->degrees_of_freedom)) *
           change->standard_error;
}

void holm_adjust(double *p_values, size_t count) {
    size_t *order = NEW(size_t, count);
    gsl_sort_index(order, p_values, 1, count);
    double largest = 0;
    for (size_t rank = 0; rank < count; rank++) {
        largest = fmax(largest, fmin(1, p_values[order[rank]] * (double)(count - rank)));
        p_values[order[rank]] = largest;
    }
    free(order);
}
