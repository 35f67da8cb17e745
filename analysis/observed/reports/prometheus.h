// Speculative decoding counters in Prometheus's text format, under any prefix.
#pragma once

#include "analysis/observed/reports/sums.h"

// What a counter that comes again in a file is.
typedef enum {
    SCRAPES_DIFFERENCE, // a later scrape of one server
    SCRAPES_SUM,        // that of another replica
} ScrapeRule;

typedef struct Scrapes Scrapes;

Scrapes *scrapes_new(ScrapeRule rule);
// Passes over lines that are no such counter.
bool scrapes_add_line(Scrapes *scrapes, const char *line, bool *had_counts, Error *err);
// Sums over engines. Leaves `sums` empty where there was no counter, and appends to `note` how
// several scrapes were combined.
bool scrapes_finish(Scrapes *scrapes, Sums *sums, Text *note, Error *err);
void scrapes_free(Scrapes *scrapes);
