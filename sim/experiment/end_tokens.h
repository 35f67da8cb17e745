// The tokens that end a live request, beyond those of config.json.
#pragma once

#include "sim/model/model.h"

bool end_tokens_have(const ModelConfig *config, int32_t token);
// False where there is no room for it.
bool end_tokens_add(ModelConfig *config, int32_t token);
// Adds those of generation_config.json, if the model has one.
bool end_tokens_read(ModelConfig *config, const char *model_path, Error *err);
Digest end_tokens_digest(const ModelConfig *config);
