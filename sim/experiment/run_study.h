#pragma once

#include "sim/experiment/resources.h"
#include "sim/experiment/study.h"

// Replays, scans and live runs: the study of `specsim run`.
Study run_study(Resources *resources);
