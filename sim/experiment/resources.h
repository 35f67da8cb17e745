// Keeps the device, models and traces of the last job open, so that the next job with the same ones
// loads nothing. From settings to a job:
//
//   Resources bench = {.notify = print_message};
//   bool ok = resources_open_sweep(&bench, &sweep, &job, err) && engine_run(&job, &record, err);
//   resources_close(&bench);
#pragma once

#include "sim/experiment/run_settings.h"
#include "sim/experiment/shard.h"
#include "sim/experiment/sweep.h"

typedef void Notify(const char *format, ...);

typedef struct {
    char *key; // of what is open; NULL if nothing is
    Model model;
    Digest digest; // empty until asked for
} ModelSlot;

// Zeroed but for the first two members, it is empty.
typedef struct {
    Notify *notify;       // optional: told why a choice was made
    Shard shard;          // optional: picks the GPU
    bool takes_no_target; // where the job can do without
    bool gpus_counted;
    unsigned idle_explained; // a bit for each setting that was said to have no effect
    int gpus;
    Error why_no_gpu;
    Device *device;
    ModelSlot target, draft;
    char *traces_key;
    TraceSet traces;
    Digest traces_digest;
    ScanOutcomes outcomes; // of the last job
    Digest outcomes_digest;
    json_t *point; // of the last job, which borrows its strings
    Text told;     // the notes that are given only once
} Resources;

// Replaces auto in the point's `device` and `dtype`. Returns why the two make no sense together, or
// NULL.
const char *resources_choose_device(Resources *resources, json_t *point);
// Opens bench->device as a point with those choices made asks.
bool resources_open_device(Resources *resources, const json_t *point, Error *err);

// The job of a point of run_settings, valid until the next call; its options may be changed. It
// loads no weights and does not call job_check. Without a `traces` setting, job->traces is NULL.
bool resources_open(Resources *resources, json_t *point, Job *job, Error *err);
bool resources_open_sweep(Resources *resources, const Sweep *sweep, Job *job,
                          Error *err); // one point
bool model_slot_digest(ModelSlot *slot, Error *err);

// After a failure, so that the next job starts from a fresh device.
void resources_release_device(Resources *resources);
void resources_close(Resources *resources);
