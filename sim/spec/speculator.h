// A target and its drafter, with every buffer that their steps need.
#pragma once

#include "sim/model/traffic.h"
#include "sim/spec/drafters/drafter.h"
#include "sim/spec/graphs.h"
#include "sim/spec/round_layout.h"
#include "sim/spec/sequence.h"
#include "sim/spec/step.h"

typedef struct {
    const Model *target, *draft_model;
    const TraceSet *traces;
    SpecOptions spec;
    PageGeometry pages; // one request slot for each request of a batch
    int prefill_chunk;
    QueryLen query_len;
    Planner planner;
    DecodeKernel decode_kernel;
    bool graphs;
    bool live, stop_at_end_token;
    bool greedy;       // every request is
    bool keep_sites;   // reports the row behind each draft
    bool drafter_only; // the target's states are saved ones
} SpeculatorSetup;

// What crosses to the device before a round, and back after it.
typedef struct {
    int32_t target_experts, drafter_experts;
    RoundRequest requests[];
} Exchange;

// Staging memory for what the host asks about rows of logits.
typedef struct {
    Sampling *sampling;
    Draw *draws;
    int32_t *tokens;
    TokenStats *stats;
} Probes;

typedef struct {
    SpeculatorSetup setup;
    Device *device;
    Pool pool;
    RoundLayout layout;
    BlockTable table;
    Forward forward;
    Cache cache;
    const Drafter *drafter; // NULL without speculation
    void *drafter_state;
    Network network;
    View first_states;  // by request slot: the network's state for the next d1, before its norm
    View prompt_states; // by request slot: first_states as the prompt left them
    View last_states;   // the target's, of prompts' last rows
    RowBuffer target_rows, drafter_rows;
    float *logits;
    Exchange *exchange, *device_exchange;
    RoundArgs round; // what all tasks share
    Probes probes;
    DraftSite *sites;    // the host's copy of round.sites
    char *staged_states; // with drafter_only
    GraphCache graphs;
    Traffic target_traffic, drafter_traffic;
    // The caller may change these between steps.
    bool eager;        // runs the same shapes without graphs, so that kernels can be timed
    bool measures_fit; // after each step's clock has stopped
} Speculator;

// Device memory that speculator_open would take.
typedef struct {
    size_t working, cache_per_token;
} SpeculatorBytes;

SpeculatorBytes speculator_bytes(const SpeculatorSetup *setup);
// The weights must be loaded, and `speculator` must stay where it is.
bool speculator_open(Speculator *speculator, const SpeculatorSetup *setup, Error *err);
void speculator_close(Speculator *speculator); // safe on a zeroed one

// Readies a request slot whose row of the block table has just been given so many pages.
void speculator_admit(Speculator *speculator, int request_slot, int pages);
// A sequence that was marked at the end of its prefill can go back there. Both calls wait.
void speculator_mark(Speculator *speculator, Sequence *sequence);
void speculator_rewind(Speculator *speculator, Sequence *sequence);
size_t exchange_bytes(int requests);
