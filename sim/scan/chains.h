// How far a drafter would get from every position of the traces.
#pragma once

#include "sim/scan/teacher.h"

typedef struct {
    uint8_t offered, matched;
} Match;

// Both fill matches[trace][n - P] for every round start n, up to the job's draft length.
bool match_network(Teacher *teacher, Match *const *matches, Error *err);
bool match_on_host(const Job *job, const Drafter *drafter, Match *const *matches, Error *err);
