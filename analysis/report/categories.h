// A result's figures for each category of traces.
#pragma once

#include "analysis/report/results.h"

// An array of objects, each with its `category`, for the caller to release. `pools` is NULL, or an
// object that gives some categories another name; those that share one are pooled, and then have no
// interval over traces.
json_t *result_categories(const Result *result, const json_t *pools);
// Spec-Bench's tasks: the eight categories of MT-bench are one. For the caller to release.
json_t *spec_bench_pools(void);
