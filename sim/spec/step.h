#pragma once

#include "sim/spec/sequence.h"

// The next `count` tokens of a prompt.
typedef struct {
    Sequence *sequence;
    int count;
    int padding; // rows after them that the target runs for nothing
} Chunk;

// What a step runs.
typedef struct {
    Sequence **decodes; // each takes a round
    int decode_count;
    int draft_length; // the longest that any of them drafts
    Chunk *chunks;    // of prompts
    int chunk_count;
} StepBatch;

static inline bool chunk_ends_prompt(const Chunk *chunk) {
    return chunk->sequence->prefilled + chunk->count == chunk->sequence->prefill_end;
}

static inline int round_emitted(const RoundRequest *request) {
    return min_int(request->accepted + 1, request->remaining);
}

// One pass of the engine. Times are NAN where the run has none. Warm-up steps are not stored.
typedef struct {
    const char *kind; // "prefill", "decode", or "mixed" for both
    int32_t requests;
    double context_tokens; // summed over the requests
    int32_t tokens;        // emitted
    int32_t rows;          // of target and drafter, all passes, with the two kinds of waste below
    int32_t padding_rows;  // computed only to keep shapes fixed: rejected rows, masked drafts
    int32_t filler_rows;   // added to reach a graph's bucket
    int32_t decode_rows, prefill_rows; // the target's rows, by attention path
    double experts_touched;            // by the target, the mean over its MoE layers
    double floor_bytes;                // weights touched and cache read: what the step must read
    double draft_floor_bytes;          // the draft phase's share of those
    double prefill_flops;              // the arithmetic that the chunks of prompts must do
    double start_s;                    // on the simulated clock
    // By the device's clock. In a prefill step, verify is the target and catch_up the drafter.
    double draft_us, verify_us, accept_us, catch_up_us;
    double host_wait_us; // the host blocked for the device in mid-round; overlaps the phases
    double total_us;     // by the host's clock, from having the batch to having the results
} StepRow;
