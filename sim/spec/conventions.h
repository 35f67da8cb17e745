// Where correct engines differ from each other. docs/drafters.md has the table.
#pragma once

#include "sim/spec/options.h"

typedef enum {
    NGRAM_EARLIEST,      // no match, no draft
    NGRAM_LATEST_FILLED, // the newest token fills the proposal up
    NGRAM_TREE,
} NgramRule;

// What an EAGLE-3 config's list of layers means inside `eagle_config`.
typedef enum {
    NESTED_OUTPUTS,   // layers' outputs, as SpecForge trains
    NESTED_IGNORED,   // the default taps apply
    NESTED_BY_TARGET, // outputs, but for an MLA target only if the list starts with 1
} NestedTaps;

typedef struct {
    const char *name;
    bool zeroes_first_embedding; // MTP's, at position 0
    bool uses_mtp_tables;        // an MTP layer's own embedding and head, and not the target's
    bool serving_epsilon;        // see ModelOptions
    NgramRule ngram;
    NestedTaps nested_taps;
    bool spreads_block_taps;  // where a block drafter names none; otherwise it has EAGLE-3's
    bool obeys_dflash_config; // for a block's causality and window, and not layer_types alone
} Conventions;

const Conventions *conventions_of(const SpecOptions *spec);
