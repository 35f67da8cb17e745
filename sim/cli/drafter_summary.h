// What `inspect` says about a drafter.
#pragma once

#include "sim/experiment/run_settings.h"
#include "sim/spec/drafters/drafter.h"

// Of a drafter's folder alone, whose layers have that geometry.
void summarize_draft_folder(const DrafterType *type, const ModelConfig *layers, json_t *object,
                            Text *lines);

typedef struct {
    size_t weight_bytes, cache_bytes_per_token;
    json_t *object;
    Text lines;
} DrafterSummary;

// Of the settings' drafter on their target, from the two configs. Free it after a failure too.
bool summarize_drafter(const Settings *settings, const DeviceInfo *device, DrafterSummary *summary,
                       Error *err);
void drafter_summary_free(DrafterSummary *summary);
