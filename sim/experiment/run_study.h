#pragma once

#include "sim/experiment/study.h"
#include "sim/experiment/workbench.h"

// Replays, scans and live runs: the study of `specsim run`.
Study run_study(Workbench *bench);
