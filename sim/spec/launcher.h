// Gets a round's phases to the device, as graphs where it can, and times them.
#pragma once

#include "sim/spec/phases.h"

typedef struct {
    Device *device;
    bool graphs;                // off, it runs the same shapes eagerly
    struct CachedGraph *cached; // by phase and shape
    size_t cached_count, cached_capacity;
    // Of the round under way.
    int first_mark[PHASE_COUNT]; // each phase ends at the next mark; -1 if it did not run
    int marks;
    bool just_marked;       // nothing was queued since the last mark
    double capture_seconds; // a serving engine does not spend them in its steps
} Launcher;

void launcher_begin_round(Launcher *launcher);
// Captures the phase's graph if that is new. Call it while the device is idle.
void launcher_capture(Launcher *launcher, Phase phase, const PhaseWork *work);
void launcher_queue(Launcher *launcher, Phase phase, const PhaseWork *work);
// The same, between marks.
void launcher_queue_timed(Launcher *launcher, Phase phase, const PhaseWork *work);
// After a wait. It leaves alone the times of phases that did not run.
void launcher_read_times(const Launcher *launcher, StepRow *step);
void launcher_free(Launcher *launcher);
