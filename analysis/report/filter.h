// Conditions on rows, as in --where: `padding=padded,unpadded and draft_length>=3`.
// The operators are = != < <= > >=. A value of = or != may be a list, or a range such as 1..4.
// A path matches by its last parts too, as in model=shapes/kimi-k2.json.
#pragma once

#include "analysis/report/results.h"

typedef struct Condition Condition;

// All its conditions must hold. A zeroed value accepts every row.
typedef struct {
    Condition *conditions;
    size_t count, capacity;
} Filter;

bool filter_add(Filter *filter, const char *text, Error *err);
bool filter_accepts(const Filter *filter, const json_t *row);
// The same without the conditions on the keys of `waived`.
bool filter_accepts_but_for(const Filter *filter, const json_t *row, const json_t *waived);
const char *filter_key(const Filter *filter, size_t index);
void filter_free(Filter *filter);

// The same for one name.
bool field_check_name(const char *name, const json_t *rows, Error *err);
// The rows as an array, for the caller to release.
json_t *results_rows(const Results *results);
// A view of the results that the filter accepts.
Results results_matching(const Results *results, const Filter *filter);
bool results_check_filter(const Results *results, const Filter *filter, Error *err);
// Keeps the results that the filter accepts. It is an error if that leaves none.
bool results_filter(Results *results, const Filter *filter, Error *err);
