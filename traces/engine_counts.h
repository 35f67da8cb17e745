// What an engine says of one request's speculation, in whichever field of a response it says it.
#pragma once

#include "traces/trace.h"

#include <jansson.h>

// Gives the trace the first counts that lie in `holder`, at any depth, and the rounds that they
// list. A trace that has counts already keeps them.
bool engine_counts_read(Trace *trace, const json_t *holder, Error *err);
