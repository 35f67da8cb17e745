// The config.json of a drafter that has a folder of its own, in either of the common formats.
#pragma once

#include "sim/spec/drafters/drafter.h"

// Its readers point into it, so it must not move.
struct DraftConfig {
    ConfigFile file;
    bool speculators;   // the format of that library; otherwise the two readers below are one
    ConfigReader top;   // the drafter's options
    ConfigReader layer; // its layers' geometry
};

bool draft_config_open(DraftConfig *config, const char *path, Error *err); // close it in any case
void draft_config_close(DraftConfig *config);

// Reads the layers as dense ones of that family, which has the `defaults` of config_read_as.
bool draft_config_read_dense(DraftConfig *config, const char *family, const char *defaults,
                             const ModelOptions *options, ModelConfig *layers, Error *err);
// Adds `offset` to each id of the list under `key`. False, and no change, where there is none.
bool draft_config_read_taps(const ConfigReader *reader, const char *key, int offset, Numbers *taps);
Numbers draft_config_default_taps(const ModelConfig *target); // EAGLE-3's
// Refuses a drafter that was made for another vocabulary or width.
void draft_config_check_target(const DraftConfig *config, const DrafterSetup *setup);
// Given the config's taps and what they came from, sets the drafter's. The setting goes first.
bool draft_config_settle_taps(const DraftConfig *config, Drafter *drafter, Numbers taps,
                              const char *origin, Error *err);
