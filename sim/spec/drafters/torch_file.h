// The one tensor of a file that torch.save wrote. Its pickle is searched, and never run.
#pragma once

#include "base/error.h"

// Refuses a file with any other number of values, or with several tensors.
bool torch_file_read(const char *path, int count, float *values, Error *err);
