// The parts that drafters trained on a target's taps share: the way in, and the way out.
#pragma once

#include "sim/model/families/tensor_names.h"
#include "sim/spec/drafters/draft_config.h"
#include "sim/spec/drafters/network.h"

// From the target's taps to one state. With no taps, it takes the target's normed state as it is.
typedef struct {
    bool norms_whole, norms_each; // before the projection
    const float *whole_gain, *tap_gains[MAX_NUMBERS];
    Weight projection;
    View taps;
} TapReader;

void tap_reader_place(TapReader *reader, const Drafter *drafter, Loader *loader, const char *name);
void tap_reader_allocate(TapReader *reader, const Drafter *drafter, Pool *pool);
// Leaves each row's state in the network's `update`.
void tap_reader_run(const TapReader *reader, const Drafter *drafter, const Rows *rows,
                    const TargetStates *target);

// The embedding and the head, each the drafter's own or the target's.
typedef struct {
    int vocabulary; // of the head, over all ranks
    bool always_shared;
    Weight embedding; // it takes the target's tokens
    DraftHead head;
} DraftTables;

void draft_tables_read(DraftTables *tables, const DraftConfig *config, const Drafter *drafter);
void draft_tables_place(DraftTables *tables, Drafter *drafter, Loader *loader);

// Names that follow "layers.N.", or "midlayer." in a folder that calls its first layer so.
NameScope draft_layer_scope(const Loader *loader, int index);
// Refuses a folder with weights that its config does not announce, and that would go unused.
void draft_refuse_other_tensors(const Drafter *drafter, Loader *loader, const TapReader *reader);
