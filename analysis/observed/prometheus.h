// vLLM's speculative decoding counters, in Prometheus's text format.
#pragma once

#include "analysis/observed/observed.h"

// A zeroed value is empty.
typedef struct {
    json_t *series; // by name and labels: the first value, and the last if it came again
    char *model;
} Scrape;

// Passes over lines that are no such counter.
bool scrape_add_line(Scrape *scrape, const char *line, Error *err);
// Sums over engines. With several scrapes, it is the last minus the first.
bool scrape_totals(const Scrape *scrape, Totals *totals, Error *err);
void scrape_free(Scrape *scrape);
