// Which results are alike but for some settings. A setting that a run ignores is like any value,
// and one that came after the run was at its default. Input files are compared by content, not by
// path.
#pragma once

#include "analysis/report/results.h"
#include "base/text.h"

// A list of names that ends with NULL.
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct PairingIndex PairingIndex;

typedef struct {
    const Results *left, *right; // may be the same
    uint64_t *codes;             // [keys][left, then right]: each value's hash; 0 is like any
    size_t keys, capacity;
    json_t *names; // of the keys
    PairingIndex *index;
} Pairing;

// Over the kind of run and every setting but `device` and the `ignored` ones (which may be NULL).
Pairing pairing_new(const Results *left, const Results *right, const char *const *ignored);
// Also demands the same value of a field of the rows, such as "device_name".
void pairing_require(Pairing *pairing, const char *field);

typedef struct {
    const size_t *items; // in rising order
    size_t count;
} Partners;

// The left results that hold for one on the right, in time that does not grow with the others.
// They are valid until the next call. No field may be required after the first.
Partners pairing_partners(Pairing *pairing, size_t right);
// How many keys differ. Their names are appended to `names`, unless that is NULL.
size_t pairing_distance(const Pairing *pairing, size_t left, size_t right, Text *names);
void pairing_free(Pairing *pairing);

// The row fields that tell the results apart, as the keys of an object that the caller releases:
// settings, then what else differs of kind, input hashes, device_name and build.
json_t *varying_fields(const Results *results);
// "draft_length=3 padding=padded", over the keys of `fields`.
void result_describe(const Result *result, const json_t *fields, Text *out);
