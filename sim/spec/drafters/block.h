// A drafter whose one pass gives a whole block of drafts: DFlash, and what is built on it.
#pragma once

#include "sim/spec/drafters/parts.h"

typedef struct BlockDrafter BlockDrafter;

struct BlockDrafter {
    Drafter drafter;
    TapReader reader;
    DraftTables tables;
    LayerWeights *layers;
    struct BlockLayer {
        bool causal;
        int window;
    } * sight;
    const float *context_gain, *final_gain;
    const void *mask_embedding; // optional: in place of the mask token's
    int32_t *causal_visible, *mask_rows;
    // Optional: changes one step's logits, given the rows that made them.
    void (*refine)(const BlockDrafter *block, const Drafting *drafting, View states,
                   DraftLogits *logits);
};

typedef struct {
    bool from_anchor; // the anchor's row gives the first draft
    int causal;       // 0 or 1 for all layers, or CAUSAL_BY_LAYER
} BlockOptions;

enum { CAUSAL_BY_LAYER = -1 };

bool block_read_layers(DraftConfig *config, const char *family, const ModelOptions *options,
                       ModelConfig *layers, Error *err);
// The original format's dflash_config; the speculators format has none.
ConfigReader block_section(const DraftConfig *config);
// The top level if it has `key`. SpecForge keeps in the section what others keep there.
const ConfigReader *block_holder(const DraftConfig *config, const ConfigReader *section,
                                 const char *key);
bool block_read_options(BlockDrafter *block, const DraftConfig *config, BlockOptions options,
                        Error *err);

void block_close(Drafter *drafter);
void block_place(Drafter *drafter, Loader *loader);
void block_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room);
void block_prepare(Drafter *drafter);
void block_observe(const Drafter *drafter, Pass *pass, const TargetStates *target);
void block_propose(const Drafter *drafter, Drafting *drafting);
