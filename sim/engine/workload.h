// The requests of a run: what each says, how long it is, and when it arrives.
#pragma once

#include "sim/engine/engine.h"

enum {
    WARM_UP_ROUNDS = 3,
    KERNEL_PASS_ROUNDS = 32, // the pass that times kernels stops after so many
    STEADY_WINDOW = 64,      // a steady request returns to its prompt after so many tokens
};

typedef struct {
    int index; // its row of the `traces` table
    int trace; // its text starts in this trace, and runs on through the next ones if need be
    int skipped_tokens;
    int prompt_length, end;
    uint64_t key;
    double arrival_s; // NAN: it arrives when a request slot is free
} Request;

// In order of arrival. A zeroed value is empty.
typedef struct {
    Request *items;
    size_t count;
} Workload;

bool workload_build(Workload *workload, const Job *job, Error *err);
// One batch of the workload's first requests, cut short enough to cost next to nothing.
Workload workload_for_warm_up(const Workload *workload, const Job *job);
void workload_free(Workload *workload);

// Writes `count` of the request's tokens from `first` on. Those of a length-only trace are made up.
void request_text(const Request *request, const Job *job, int first, int count, int32_t *text);

// Whether a steady request goes back to its prompt after every round, and not after STEADY_WINDOW
// tokens. It can where the text decides no acceptance.
bool context_is_pinned(const Job *job);
