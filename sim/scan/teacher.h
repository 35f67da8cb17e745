// Teacher-forced passes over whole traces, for scans and scores. The target runs one layer at a
// time over all the text, so it need not fit in memory.
#pragma once

#include "sim/scan/chunks.h"
#include "sim/spec/drafters/drafter.h"

enum { HEAD_BLOCK_ROWS = 256 }; // logits are made for so many rows at a time

typedef struct {
    const Job *job;
    Device *device;
    Pool pool;
    BlockTable table;
    Chunks chunks;
    Forward forward;
    Cache cache;         // of one layer
    Drafter *drafter;    // the caller's; may be NULL
    int first_tail_slot; // from here on, a network's cache has slots for the drafts' own rows
    RowBuffer rows;
    States states;
    char *device_states; // their planes in a row, where the device has room; else NULL
    View tapped;         // the chunk's taps, side by side
    char *lists;         // by state, where layers share sparse attention's lists
    float *logits;
    // By row, on the device and staged.
    int32_t *tokens, *host_tokens;
    Sampling *sampling, *host_sampling;
    TokenStats *stats, *host_stats;
    int passes, passes_done; // over the text, for progress
} Teacher;

bool teacher_plan(const Job *job, Drafter *drafter, MemoryPlan *memory, Error *err);
// Loads the weights and leaves the target's states in `states`. `teacher` must stay where it is.
bool teacher_open(Teacher *teacher, const Job *job, Drafter *drafter, Error *err);
void teacher_close(Teacher *teacher); // safe on a zeroed one

// Tells `visit` of every output token, in order.
typedef void TokenVisitor(void *context, size_t trace, const TokenStats *stats);
bool teacher_score(Teacher *teacher, TokenVisitor *visit, void *context, Error *err);

// For other passes over `chunks`.
void teacher_build_rows(Teacher *teacher); // one causal row for each position
// Brings the chunk's states to the device.
TargetStates teacher_load_states(Teacher *teacher, bool with_taps);
// How many rows to compute in place of so many, at most `limit`.
int teacher_bucket(const Teacher *teacher, int rows, int limit);
// Waits, and reports progress.
bool teacher_end_chunk(Teacher *teacher, Error *err);
