// The target, as a step sees it: the model itself, or states that a scan saved of it.
#pragma once

#include "sim/spec/drafters/drafter.h"
#include "sim/spec/saved_states.h"
#include "sim/spec/sequence.h"

typedef struct {
    const Model *model;
    const States *saved; // they stand in for the layers, and there are no logits; or NULL
    Forward forward;
    Cache cache;
    RowBuffer rows;
    Numbers taps;
    View tapped;      // side by side
    View last_states; // of the rows that need logits, in a pass with prompts
    char *staged;     // saved states on their way to the device, plane after plane
    Traffic traffic;
} Target;

void target_allocate(Target *target, Pool *pool, const Model *model, const States *saved,
                     Numbers taps, const BlockTable *table, ForwardSetup shape);
void target_prepare(Target *target); // once the weights are loaded

// Tells it that the next pass has `count` of the sequence's positions from `row` on.
void target_expect(const Target *target, const Sequence *sequence, int position, int count,
                   int row);
// Up to the final norm. `decode_rows` is as in Pass.
void target_queue(const Target *target, const Rows *rows, int decode_rows,
                  int32_t *experts_touched);
TargetStates target_states(const Target *target);
// False where it has none. Rows from `live` on, if that is given, are fillers.
bool target_queue_logits(const Target *target, View states, int rows, const int32_t *live,
                         float *logits);

// Rows of saved states, from the host: the last layer's to `residual`, or a tap to its columns.
void upload_state_plane(const Forward *forward, View tapped, int plane, const char *states,
                        int rows);
