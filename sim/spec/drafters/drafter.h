// A drafter either runs on the device as a network, or proposes on the host.
#pragma once

#include "sim/model/forward.h"
#include "sim/model/rows.h"
#include "sim/spec/options.h"
#include "traces/trace.h"

typedef struct Network Network;

typedef struct {
    const SpecOptions *spec;
    const TraceSet *traces;
    int vocabulary;
} DrafterSetup;

// The text so far: `tokens[position]` is the newest.
typedef struct {
    int trace;
    const int32_t *tokens;
    int prompt_length, position;
} History;

typedef enum { DRAFTS_ON_HOST, DRAFTS_IN_MTP_LAYER, DRAFTS_IN_SECOND_MODEL } DrafterPlace;

typedef struct {
    const char *name;
    DrafterPlace place;
    // On the device. `bind` points the network at its loaded weights. `forward` only queues work,
    // and leaves the pass for forward_finish; rows take their states from `states` by `source`.
    int shift; // see RoundArgs
    void (*bind)(Network *network);
    void (*forward)(const Network *network, Pass *pass, View states);
    // On the host. `propose` returns how many drafts it wrote, at most `limit`.
    bool (*open)(void **state, const DrafterSetup *setup, Error *err);
    int (*propose)(const void *state, const History *history, int limit, int32_t *drafts);
    void (*close)(void *state);
} Drafter;

extern const Drafter mtp_drafter, ngram_drafter, draft_model_drafter, recorded_drafter;

// NULL where the draft length is 0.
const Drafter *drafter_for(const SpecOptions *spec);
bool drafter_is_network(const Drafter *drafter); // takes NULL

struct Network {
    const Drafter *drafter;
    const Model *model;
    Forward forward;
    Cache cache;
    View joined; // MTP: the input of eh_proj
    // From `bind`.
    const LayerWeights *layers;
    const Weight *embedding, *head;
    const float *final_gain;
    int embedding_column, state_column; // within `joined`
};

void network_allocate(Network *network, Pool *pool, const Drafter *drafter, const Model *target,
                      const Model *draft_model, const BlockTable *table, ForwardSetup setup);
// After its weights are loaded.
void network_prepare(Network *network, FaultSet faults);
// Adds a span with the rows that take tokens first + 1 .. first + count of `text`, and the states
// from row `source` on. At the start of the text, a shifted network gets a row for token 0 too.
void network_add_text(const Network *network, RowBuffer *buffer, int request_slot,
                      const int32_t *text, int first, int count, int source);
