// Keeps a command from writing over its user's files. Call it before any work.
#pragma once

#include "base/error.h"

// Refuses an `output` that is one of `inputs` under any name, or that is or would become a part of
// a model. An input that is a folder stands for the model in it, and NULL for nothing. "-" is
// standard input among the inputs, and standard output as the output.
bool overwrite_check(const char *output, const char *const *inputs, size_t count, Error *err);
