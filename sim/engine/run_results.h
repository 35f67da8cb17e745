// Writes what a run does into its record's tables.
#pragma once

#include "sim/engine/tables.h"
#include "sim/engine/workload.h"
#include "sim/spec/speculator.h"

typedef struct {
    const Job *job;
    Record *record;
    Table *steps, *rounds, *drafts; // `drafts` only where they are kept
    TraceRow *traces;               // by request index
    int32_t **outputs;              // likewise, in a live run
    size_t count;
    int64_t steps_short_of_pages, steps_short_of_traces;
} Ledger;

void ledger_open(Ledger *ledger, const Job *job, const Workload *workload, Record *record);
// After round_run and before that step's ledger_add_step. `requests` are the rows' owners.
void ledger_add_rounds(Ledger *ledger, const Speculator *speculator, const int *requests,
                       int count);
void ledger_add_step(Ledger *ledger, const StepRow *step);
void ledger_add_result(Ledger *ledger, int request, const Sequence *sequence);
// Adds the tables by trace and the facts, and frees the rest. Safe on a zeroed ledger.
void ledger_close(Ledger *ledger);
