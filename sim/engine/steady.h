// Keeps one full batch at its context, whatever the draft length and the number of rounds.
#pragma once

#include "sim/engine/server.h"

typedef struct {
    Server *server;
    const Drafter *drafter;
    DraftSite *first_sites; // by request slot, as the prompts left them
} SteadyBatch;

// Once every prompt is prefilled.
SteadyBatch steady_begin(Server *server, const Drafter *drafter);
void steady_round(SteadyBatch *batch);
void steady_end(SteadyBatch *batch); // safe on a zeroed one
