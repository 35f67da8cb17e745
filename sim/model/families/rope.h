#pragma once

#include "sim/model/families/config.h"
#include "sim/model/families/config_reader.h"

// Sets `rope` and `yarn_factor`. The context must have been read.
void rope_read(const ConfigReader *reader, int width, ModelConfig *config);
