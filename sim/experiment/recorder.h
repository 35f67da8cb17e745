// Generates traces from prompts with the target. Prompts go in chunks, and each finished chunk is
// saved in the folder OUTPUT.partial, from which an interrupted recording goes on.
#pragma once

#include "sim/engine/engine.h"
#include "traces/prompts.h"

typedef struct {
    Job job; // live; its traces are ignored, and its max_new_tokens caps each turn
    PromptSet *prompts;
    Codec *codec;
    const char *output;
    Digest identity; // of the model and settings; saved chunks of another identity are not used
} Recording;

typedef struct {
    size_t traces, output_tokens;
    size_t resumed;  // traces that an earlier attempt had saved
    size_t at_limit; // traces that did not reach an end token
    size_t no_room;  // turns left out, because their prompt fills the model's context
    size_t greedy;   // traces at temperature 0
} RecordingTally;

bool recording_run(const Recording *recording, RecordingTally *tally, Error *err);
