// Draft lengths by batch size, as text: `1..16:3 17..64:2`, or vLLM's `[[1, 16, 3], [17, 64, 2]]`.
#pragma once

#include "base/text.h"
#include "sim/spec/options.h"

// Sorts them, and refuses what vLLM refuses.
bool batch_ranges_parse(const char *word, BatchRanges *ranges, Error *err);
void batch_ranges_append(const BatchRanges *ranges, Text *out);
