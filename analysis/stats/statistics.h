// Statistics on plain arrays. Resampling has a fixed seed, so one store always gives one answer.
// A figure that the data cannot give is NAN.
#pragma once

#include "base/portable.h"

#define CONFIDENCE 0.95 // of every interval
#define DETECTION_POWER 0.8
enum { BOOTSTRAP_RESAMPLES = 2000 };
// Below it, the bootstrap's interval holds the true value in under about 90% of samples.
enum { TRACES_FOR_AN_INTERVAL = 16 };

typedef struct {
    double value, low, high;
} Estimate;

static inline Estimate estimate_scaled(Estimate estimate, double factor) {
    return (Estimate){estimate.value * factor, estimate.low * factor, estimate.high * factor};
}

// No time or rate is negative, however widely two or three repeats scatter.
static inline Estimate not_negative(Estimate estimate) {
    if (estimate.low < 0) estimate.low = 0;
    return estimate;
}

static inline Estimate ratio_of_change(Estimate change) {
    return not_negative((Estimate){1 + change.value, 1 + change.low, 1 + change.high});
}

// The pooled ratio sum(numerators) / sum(denominators), with one entry per trace.
typedef struct {
    const double *numerators, *denominators;
    size_t count;
} Ratio;

// With a percentile bootstrap interval over traces.
Estimate bootstrap_ratio(Ratio ratio);

typedef enum { CHANGE_RELATIVE, CHANGE_ABSOLUTE } ChangeScale;

typedef struct {
    double baseline, candidate;
    Estimate estimate; // candidate / baseline - 1, or candidate - baseline
    double standard_error;
    double degrees_of_freedom; // below 1 where nothing can be tested
} Change;

// A paired bootstrap: entry i of both ratios is the same trace.
Change paired_change(Ratio baseline, Ratio candidate, ChangeScale scale);
// The relative change between the means of two sets of repeats, with Welch's interval.
Change unpaired_change(const double *baseline, size_t baseline_count, const double *candidate,
                       size_t candidate_count);
// Two-sided, against the hypothesis that the true change is `expected`; 1 if it cannot be tested.
double change_p_value(const Change *change, double expected);
// The smallest true change that a test at level `alpha` finds with DETECTION_POWER.
double change_detectable(const Change *change, double alpha);

// Holm's correction for many comparisons, in place.
void holm_adjust(double *p_values, size_t count);

// The mean with Student's interval.
Estimate mean_interval(const double *values, size_t count);

// Finite values, in rising order once sample_quantile has been called. A zeroed one is empty.
typedef struct {
    double *values;
    size_t count, capacity;
    bool sorted;
} Sample;

void sample_add(Sample *sample, double value); // ignores one that is not finite
double sample_quantile(Sample *sample, double share);
double sample_mean(const Sample *sample);
void sample_free(Sample *sample);
