// A folder for each drafter that needs one, to suit any target.
#pragma once

#include "sim/spec/drafters/drafter.h"

// NULL for a drafter without a folder. One that can draft from an ordinary model gets the target's
// own; the others get synthetic weights. It stays open to the end of the test.
Model *draft_folder_for(const Model *target, DrafterKind kind);
