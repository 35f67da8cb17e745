// Generated models for one test, in its scratch folder.
#pragma once

#include "sim/model/model.h"
#include "tests/support/generated_model.h"
#include "tests/support/scratch.h"

// Writes small_config(changes) with its weights to a new folder, and returns that.
const char *scratch_model(const char *changes, GeneratedModel how);
// Opens a model and loads every part that it has.
Model load_whole_model(Device *device, const char *path, ModelOptions options);
