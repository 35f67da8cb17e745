// What `inspect` says about a drafter.
#pragma once

#include "sim/experiment/run_settings.h"
#include "sim/spec/drafters/drafter.h"

// Of a drafter's folder alone, whose layers have that geometry.
void summarize_draft_folder(const DrafterType *type, const ModelConfig *layers, json_t *object,
                            Text *lines);
// Of the settings' drafter on their target, from the two configs.
bool summarize_drafter(const Settings *settings, const DeviceInfo *device, json_t *object,
                       Text *lines, Error *err);
