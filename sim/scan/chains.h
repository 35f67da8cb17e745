// How far a drafter would get from every position of the traces.
#pragma once

#include "sim/scan/teacher.h"

typedef struct {
    uint8_t offered, matched;
} Match;

// One Match for every round start n, by row n of the target's States. Where a draft depends on how
// many follow it, each draft length has an array of its own; otherwise only the longest has one.
typedef struct {
    Match *by_length[MAX_DRAFT_LENGTH + 1];
    float *confidences[MAX_DRAFT_LENGTH + 1]; // if they are kept: so many for each of those
} Matches;

bool match_network(Teacher *teacher, const Matches *matches, Error *err);
bool match_on_host(const Job *job, const Drafter *drafter, const Matches *matches, Error *err);
