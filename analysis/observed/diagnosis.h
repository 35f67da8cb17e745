// Which of several replays of the same text explains an engine's report. docs/faults.md has the
// method.
#pragma once

#include "analysis/observed/symptoms.h"
#include "base/io/sheet.h"

// The share of rounds that rounding alone may change.
#define DEFAULT_NEAR_TIES 0.02
#define FP32_NEAR_TIES 0.001 // where both the engine and the replay compute in fp32

// The first of a list is the correct drafter.
typedef struct {
    char *name;
    RoundMap rounds;
    // Where a replay only imitates what the fault does in an engine: the rounds that it may get
    // wrong, as a share of those that it changes.
    double missed;
} Hypothesis;

static inline bool is_approximate(const Hypothesis *hypothesis) {
    return hypothesis->missed > 0;
}

typedef enum {
    STANDING_FITS,
    STANDING_BEATEN,    // it fits, but another fits significantly better
    STANDING_MISFIT,    // near-ties do not explain its difference from the engine
    STANDING_NO_EFFECT, // here it changes no round of the correct drafter
} Standing;

typedef struct {
    const Hypothesis *hypothesis;
    Standing standing;
    double length;    // its acceptance length, counted as the engine counts
    double cost;      // the relative change of that from the correct drafter's
    double footprint; // the share of the correct drafter's rounds that it changes
    double distance;  // from the engine, by which it is ranked: see docs/faults.md
    double fit_p, beaten_p;
} Candidate;

typedef enum {
    VERDICT_CORRECT,
    VERDICT_FAULT,
    VERDICT_CANNOT_TELL,
    VERDICT_NONE_OF_THESE
} DiagnosisVerdict;
const char *verdict_name(DiagnosisVerdict verdict);

typedef struct {
    double near_ties;
    bool sampled_drafts; // the engine drew other drafts than the replay, so only totals compare
} DiagnosisOptions;

// It borrows the evidence and the hypotheses. A zeroed value is empty.
typedef struct {
    const Evidence *evidence;
    DiagnosisOptions options;
    Detail detail; // that was used
    Candidate *ranking;
    size_t count;
    const Candidate *correct;
    DiagnosisVerdict verdict;
    bool consistent;          // a correct drafter explains the report
    bool look_alike;          // faults outside the catalogue would fit as well
    bool explained;           // a symptom has causes of its own
    const Candidate *closest; // with VERDICT_NONE_OF_THESE: a fault worth a look, or NULL
    double length_error;      // the standard error that near-ties give the engine's length
    json_t *symptoms, *notes;
    const char *engine;      // optional: whose conventions the hypotheses follow
    json_t *fitting_engines; // optional: all whose conventions fit as well
} Diagnosis;

void diagnose(Diagnosis *diagnosis, const Evidence *evidence, const Hypothesis *hypotheses,
              size_t count, DiagnosisOptions options);
void diagnosis_free(Diagnosis *diagnosis);

// Appends to `out`, as text or Markdown.
void diagnosis_write(const Diagnosis *diagnosis, Format format, Text *out);
json_t *diagnosis_json(const Diagnosis *diagnosis);
