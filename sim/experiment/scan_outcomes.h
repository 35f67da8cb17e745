// A scripted run's outcomes, from a stored scan.
#pragma once

#include "sim/experiment/run_settings.h"

// Reads the scan that `accept_from` and `accept_run` name: the one at the run's draft length, or
// else the next longer. The digest is the same for every draft length. Free them either way.
bool scan_outcomes_read(ScanOutcomes *outcomes, Digest *digest, const Settings *settings,
                        const TraceSet *traces, Error *err);
void scan_outcomes_free(ScanOutcomes *outcomes);
