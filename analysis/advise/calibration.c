#include "analysis/advise/calibration.h"

#include "analysis/stats/summary.h"
#include "base/memory.h"

#include <gsl/gsl_multifit.h>
#include <math.h>

// How far a timed run may be from the engine's step and still stand for it.
#define MAX_BATCH_GAP 0.1
#define MAX_CONTEXT_GAP 0.25
// Runs that could both stand for one step must agree so closely.
#define MAX_TIME_SPREAD 0.1

Estimate full_round_us(const Result *run) {
    Estimate full = get_estimate(run->row, "estimated_full_round_us");
    return isfinite(full.value) ? full : get_estimate(run->row, "round_us");
}

// 0 for the step itself; infinite if the run cannot stand for it.
static double gap_to(const EngineStep *step, const json_t *row) {
    double batch = fabs(json_real_or(row, "mean_batch", NAN) / step->batch_size - 1);
    double context =
        step->context ? fabs(json_real_or(row, "mean_context", NAN) / step->context - 1) : 0;
    bool near = json_int_or(row, "draft_length", -1) == step->draft_length &&
                batch <= MAX_BATCH_GAP && context <= MAX_CONTEXT_GAP;
    return near ? batch + context : INFINITY;
}

static bool find_own_time(EngineStep *step, const Results *timed, Error *err) {
    const double as_near = 0.01;
    double least = INFINITY;
    for (size_t i = 0; i < timed->count; i++)
        least = fmin(least, gap_to(step, timed->items[i].row));
    if (isinf(least)) {
        return error_input(err, "no timed run is near it in batch, draft length and context; "
                                "with --model, advise times it");
    }
    Sample times = {0};
    for (size_t i = 0; i < timed->count; i++) {
        if (gap_to(step, timed->items[i].row) <= least + as_near)
            sample_add(&times, full_round_us(&timed->items[i]).value);
    }
    step->own_us = sample_mean(&times);
    double spread = sample_quantile(&times, 1) / sample_quantile(&times, 0) - 1;
    sample_free(&times);
    return spread <= MAX_TIME_SPREAD ||
           error_input(err, "the timed runs that are like it disagree; choose with --latency "
                            "key=value, or state its context");
}

enum { FITS_SCALE = 1, FITS_STEP = 2, FITS_DRAFT = 4, TERM_COUNT = 3 };

// A term that is not fitted stays as in specsim. Of two choices that fit equally well, the earlier
// is taken: engines differ from specsim more by constants than by a scale.
static const unsigned term_choices[] = {
    FITS_STEP,
    FITS_SCALE,
    FITS_STEP | FITS_DRAFT,
    FITS_STEP | FITS_SCALE,
    FITS_SCALE | FITS_DRAFT,
    FITS_STEP | FITS_SCALE | FITS_DRAFT,
};

// Least squares of the relative errors. Returns their sum of squares, which is infinite where the
// steps do not determine the terms or make one negative.
static double fit_terms(const EngineStep *steps, size_t count, unsigned terms, StepCost *cost) {
    size_t fitted = (size_t)__builtin_popcount(terms), rank = 0;
    if (count < fitted) return INFINITY;
    gsl_matrix *design = gsl_matrix_alloc(count, fitted);
    gsl_matrix *covariance = gsl_matrix_alloc(fitted, fitted);
    gsl_vector *wanted = gsl_vector_alloc(count), *solution = gsl_vector_alloc(fitted);
    gsl_multifit_linear_workspace *workspace = gsl_multifit_linear_alloc(count, fitted);
    for (size_t row = 0; row < count; row++) {
        const EngineStep *step = &steps[row];
        const double factors[TERM_COUNT] = {step->own_us, 1, step->draft_length};
        for (size_t term = 0, column = 0; term < TERM_COUNT; term++) {
            if (terms >> term & 1)
                gsl_matrix_set(design, row, column++, factors[term] / step->step_us);
        }
        gsl_vector_set(wanted, row, terms & FITS_SCALE ? 1 : 1 - step->own_us / step->step_us);
    }
    double squares, values[TERM_COUNT] = {1, 0, 0};
    gsl_multifit_linear_tsvd(design, wanted, 1e-6, solution, covariance, &squares, &rank,
                             workspace);
    for (size_t term = 0, column = 0; term < TERM_COUNT; term++) {
        if (terms >> term & 1) values[term] = gsl_vector_get(solution, column++);
    }
    gsl_multifit_linear_free(workspace);
    gsl_vector_free(solution);
    gsl_vector_free(wanted);
    gsl_matrix_free(covariance);
    gsl_matrix_free(design);
    *cost = (StepCost){values[0], values[1], values[2]};
    bool possible = rank == fitted && cost->scale > 0 && cost->step_us >= 0 && cost->draft_us >= 0;
    return possible ? squares : INFINITY;
}

static StepCost fit_cost(const EngineStep *steps, size_t count) {
    const double rounding = 1e-12;
    StepCost best = {.scale = 1}, cost = best;
    double least = INFINITY;
    for (size_t i = 0; i < COUNT_OF(term_choices); i++) {
        double squares = fit_terms(steps, count, term_choices[i], &cost);
        if (!(squares < least - rounding)) continue;
        least = squares;
        best = cost;
    }
    return best;
}

static double error_at(StepCost cost, const EngineStep *step) {
    return fabs(step_cost_us(cost, step->own_us, step->draft_length) / step->step_us - 1);
}

static double held_out_error(const Calibration *calibration) {
    size_t count = calibration->count;
    if (count <= TERM_COUNT) return NAN;
    EngineStep *others = duplicate(calibration->steps, count * sizeof(EngineStep));
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        others[i] = calibration->steps[count - 1];
        largest = fmax(largest, error_at(fit_cost(others, count - 1), &calibration->steps[i]));
        others[i] = calibration->steps[i];
    }
    free(others);
    return largest;
}

bool calibration_fit(Calibration *calibration, const Results *timed, Error *err) {
    EngineStep *steps = calibration->steps;
    for (size_t i = 0; i < calibration->count; i++) {
        calibration->lengths_differ |= steps[i].draft_length != steps[0].draft_length;
        if (find_own_time(&steps[i], timed, err)) continue;
        return error_prefix(err, "--calibrate: the step at batch size %d and draft length %d",
                            steps[i].batch_size, steps[i].draft_length);
    }
    calibration->cost = fit_cost(steps, calibration->count);
    calibration->fit_error = 0;
    for (size_t i = 0; i < calibration->count; i++)
        calibration->fit_error =
            fmax(calibration->fit_error, error_at(calibration->cost, &steps[i]));
    calibration->held_out_error = held_out_error(calibration);
    return true;
}

void calibration_free(Calibration *calibration) {
    free(calibration->steps);
    *calibration = (Calibration){0};
}
