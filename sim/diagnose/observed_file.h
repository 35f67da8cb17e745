// Reads an engine's report, whichever of its forms the file has.
#pragma once

#include "analysis/observed/observed.h"
#include "analysis/report/filter.h"

// `where` picks the run, if `path` is a store. Errors name the file, and the line if there is one.
bool observed_read(Observed *observed, const char *path, const Filter *where, Error *err);
