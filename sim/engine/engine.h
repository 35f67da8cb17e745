// Runs traces through a model. The tables and facts that come out are in docs/store.md.
#pragma once

#include "base/record.h"
#include "sim/model/model.h"
#include "sim/spec/options.h"
#include "traces/trace.h"

typedef enum { MODE_REPLAY, MODE_SCAN, MODE_LIVE } RunMode;
typedef enum { SCHEDULER_SEPARATE, SCHEDULER_MIXED } SchedulerKind;

// A step moves the simulated clock by scale * its time + step_us + draft_us * its draft length.
typedef struct {
    double scale; // 0 stands for 1
    double step_us, draft_us;
} ClockOptions;

typedef struct {
    RunMode mode;
    int batch_size, page_size, prefill_chunk;
    int cache_tokens; // caps the cache; 0 takes what the batch needs and the memory allows
    SchedulerKind scheduler;
    bool prefix_cache;
    ClockOptions clock;
    QueryLen query_len;
    Planner planner;
    DecodeKernel decode_kernel;
    bool cuda_graph;
    bool time_kernels; // adds the pass that times each kernel
    uint64_t seed;
    double temperature, top_p; // NAN: the trace's own, else 0 and 1
    int top_k;                 // -1: the trace's own, else none; 0 is none
    int max_new_tokens;        // live: 0 generates as many tokens as the trace has
    bool stop_at_end_token;    // live: a request ends with the model's end-of-text token
    int steady_steps, context; // times so many full rounds at this context (0: the traces' own)
    bool trace_arrivals;       // honours arrival_s
    double request_rate;       // Poisson arrivals per second, in place of those; 0 is off
    // A folder for the target's states. A scan reads them if they are there and saves them if not.
    // A replay reads them and runs the drafter alone, so it has no latencies.
    const char *states;
    bool keep_drafts;      // fills the `drafts` table
    bool keep_confidences; // fills a scan's `confidences` table
} EngineOptions;

typedef struct {
    // Told often which phase a run is in (a literal), and the share of that phase that is done.
    // Returning false stops the run with an error.
    bool (*report)(void *context, const char *phase, double done);
    void *context;
} Progress;

typedef struct {
    Model *target;      // a scan with a drafter on the host may have none
    Model *draft_model; // as draft_folder_open made it, or NULL
    const TraceSet *traces;
    EngineOptions engine;
    SpecOptions spec;
    Progress progress;     // optional
    uint64_t scan_lengths; // bit K: a shorter draft length that scan_count will be asked for
} Job;

// Why these settings make no sense together, or NULL.
const char *job_conflict(const ModelOptions *model, const EngineOptions *engine,
                         const SpecOptions *spec);

typedef struct {
    size_t weights, working, cache; // device bytes
    size_t available;               // free now, plus this job's weights if loaded
    size_t cache_bytes_per_token;
    int64_t cache_tokens;    // that the run will have
    int64_t tokens_that_fit; // in all the memory left
} MemoryPlan;

// Refuses, before any work, a job that cannot run: traces that do not suit the model, a missing MTP
// layer, a bad drafts file, too little memory. The calls below check the same first.
bool job_check(const Job *job, MemoryPlan *memory, Error *err);

// A replay or live run. Adds tables and facts to an initialised record.
bool engine_run(const Job *job, Record *record, Error *err);

// One scan serves the job's draft length and its scan_lengths.
typedef struct Scan Scan;
bool scan_run(const Job *job, Scan **scan, Error *err);
void scan_count(const Scan *scan, int draft_length, Record *record);
void scan_free(Scan *scan); // takes NULL

// The target's log-probability of every output token, trace after trace, in an array for the caller
// to free. The job's speculation settings are ignored.
bool engine_score(const Job *job, float **logprobs, Error *err);
