// Records with the target, in batches.
#pragma once

#include "sim/engine/engine.h"
#include "traces/record/recording.h"

// The job is live, and its traces are ignored.
bool recorder_run(Recording *recording, const Job *job, Error *err);
