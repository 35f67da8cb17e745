// Tells which drafter a folder holds, and opens it.
#pragma once

#include "sim/spec/drafters/drafter.h"

// `*type` is NULL for an ordinary model. Otherwise `layers` gets the geometry of the drafter's own.
// A variant that no drafter computes is refused by name.
bool draft_folder_identify(const char *path, const ModelOptions *options, const DrafterType **type,
                           ModelConfig *layers, Error *err);
// For the drafter of `spec`, which has TRAIT_FOLDER. It loads nothing.
bool draft_folder_open(Model *folder, const char *path, const SpecOptions *spec,
                       const Model *target, Error *err);
