// A multi-token prediction layer, wherever its weights come from.
#pragma once

#include "sim/spec/drafters/network.h"

#define MTP_TRAITS                                                                                 \
    (TRAIT_NETWORK | TRAIT_STEPWISE | TRAIT_TARGET_STATES | TRAIT_FINAL_STATE | TRAIT_FEEDBACK)

typedef struct {
    Stepwise stepwise;
    const Model *model; // whose geometry it has
    const MtpWeights *weights;
    Weight embedding;
    View joined; // the input of eh_proj
} Mtp;

bool mtp_open(Mtp *mtp, const Model *model, const MtpWeights *weights, Error *err);
void mtp_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room);
void mtp_prepare(Drafter *drafter);
void mtp_observe(const Drafter *drafter, Pass *pass, const TargetStates *target);
