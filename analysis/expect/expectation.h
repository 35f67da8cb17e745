// A parsed line of [expect].
#pragma once

#include "analysis/expect/expect.h"
#include "analysis/report/filter.h"

typedef enum {
    CLAIM_EQUALS,
    CLAIM_DIFFERS,
    CLAIM_LOWER,
    CLAIM_HIGHER,
    CLAIM_BETWEEN,
    CLAIM_WITHIN
} Claim;

struct Expectation {
    char *name, *place; // the place is "file:line"
    Claim claim;
    char *figure;     // NULL for a claim about rounds
    Filter subject;   // with the `where` clause
    Filter reference; // the other runs of the sweep, unless there is a `store`
    char *store;
    double low, high; // CLAIM_BETWEEN
    double tolerance; // CLAIM_WITHIN
    bool relative;    // the tolerance is a share of the reference's value
};
