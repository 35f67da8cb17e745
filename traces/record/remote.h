// Records from a running server. Each prompt is a chunk of its own, so an interruption loses only
// the requests that are under way.
#pragma once

#include "traces/record/recording.h"
#include "traces/record/server.h"

#define METRICS_SUFFIX ".metrics" // after the output's name

typedef struct {
    Endpoint server;
    ServerSampling sampling;
    int concurrency;
    void (*progress)(double done, const char *label); // optional

    size_t saved;   // prompts, in this attempt or an earlier one
    size_t refused; // prompts that the server would not take; the output lacks them
    Error first_refusal;
    bool scraped, metrics_written; // the latter needs an output that is a file
    bool overcounted;              // the scrapes may count requests that gave no trace
} Remote;

// Writes the output and, beside it, the scrapes of /metrics. With refusals the chunks stay.
bool remote_record(Remote *remote, Recording *recording, Error *err);
