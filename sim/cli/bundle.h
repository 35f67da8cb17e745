// The model, traces and experiments that come with the program.
#pragma once

#include "base/error.h"

#define BUNDLE_MODEL "experiments/model"
#define BUNDLE_TRACES "traces/data/mixed.jsonl"

// The folder that holds them, for the caller to free: share/specsim beside an installed program, or
// the checkout that it was built in.
char *bundle_folder(Error *err);
