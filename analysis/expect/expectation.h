// A parsed line of [expect].
#pragma once

#include "analysis/compare/pairs.h"
#include "analysis/expect/expect.h"

typedef enum {
    CLAIM_EQUALS,
    CLAIM_DIFFERS,
    CLAIM_LOWER,
    CLAIM_HIGHER,
    CLAIM_BETWEEN,
    CLAIM_WITHIN,
    CLAIM_NO_LOWER,
    CLAIM_NO_HIGHER,
} Claim;

struct Expectation {
    char *name, *place; // the place is "file:line"
    Claim claim;
    char *figure;     // NULL for a claim about rounds
    Filter subject;   // with the `where` clause
    Filter reference; // the other runs of the sweep, unless there is a `store`
    char *store;
    char **ignored;   // settings that may differ in a pair; it ends with NULL
    double low, high; // CLAIM_BETWEEN
    double tolerance; // CLAIM_WITHIN, CLAIM_NO_LOWER and CLAIM_NO_HIGHER
    bool relative;    // the tolerance is a share of the reference's value
};

// Whether it asks for the verdict of `compare`, which tests both figures.
static inline bool is_gate(const Expectation *expectation) {
    return expectation->claim == CLAIM_NO_LOWER &&
           (string_equals(expectation->figure, "acceptance_length") ||
            string_equals(expectation->figure, "tokens_per_round"));
}

// Whether it is judged trace by trace, and not by two numbers.
static inline bool is_about_rounds(const Expectation *expectation) {
    bool is_ordering = expectation->claim == CLAIM_LOWER || expectation->claim == CLAIM_HIGHER;
    return !expectation->figure || is_gate(expectation) ||
           (is_ordering && string_equals(expectation->figure, "acceptance_length"));
}

// A setting that was replaced and that the side selects by, or NULL.
const char *excuse_of(const Expectations *all, const Filter *side);

// The runs of an expectation that compares two sides. A zeroed value is empty.
typedef struct {
    Results stored;
    Pairs pairs;
} Sides;

// Refuses a subject with no partner, and a pair that the claim cannot be judged on.
bool sides_pair(Sides *sides, const Expectation *expectation, const Results *results,
                const Results *subjects, Error *err);
void sides_free(Sides *sides);
