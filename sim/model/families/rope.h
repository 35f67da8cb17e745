#pragma once

#include "sim/model/families/config.h"
#include "sim/model/families/config_reader.h"

// Sets the rotations and the softmax scale. The shape and the context must have been read.
void rope_read(const ConfigReader *reader, ModelConfig *config);
