// What the engine's parts ask of a job.
#pragma once

#include "sim/engine/engine.h"
#include "sim/engine/tables.h"
#include "sim/spec/drafters/drafter.h"
#include "sim/spec/sequence.h"

// For what the driver takes as a run goes: graphs, cuBLAS and kernels' code.
#define GPU_RESERVE ((size_t)768 << 20)

// Its logits are not the checkpoint's.
bool model_is_made_up(const ModelOptions *model);
bool uses_saved_states(const EngineOptions *engine);
// Not in a scan that looks its drafts up, where it only tells how well the text fits.
bool needs_target(const EngineOptions *engine, const SpecOptions *spec);
// A steady run does neither.
bool mixes_steps(const EngineOptions *engine);
bool shares_prefixes(const EngineOptions *engine);
// What a request costs a mixed step's budget besides its own tokens.
int drafting_tokens(const SpecOptions *spec);
bool job_is_scripted(const Job *job);
Sampling job_sampling(const Job *job, const Trace *trace);
bool job_has_length_only_traces(const Job *job);
// The most tokens that a request may have: the target's context, or a draft model's if shorter.
int job_context(const Job *job);
// Refuses settings, traces and drafters that do not suit the model. The caller closes the drafter.
bool job_open_drafter(const Job *job, Drafter **drafter, Error *err);

// Zeroed for a drafter that reads no taps.
bool job_tap_needs(const Job *job, DrafterNeeds *needs, Error *err);

// Device bytes of the drafter's weights and of these parts of the target, and loading them.
size_t job_weight_bytes(const Job *job, unsigned target_parts);
bool job_load(const Job *job, unsigned target_parts, Error *err);
// Given the plan's weights and working memory, fills in what is available, and how many tokens fit.
// Refuses a job with no room for `least_tokens`.
bool job_fit_memory(const Job *job, unsigned target_parts, int64_t least_tokens, MemoryPlan *memory,
                    Error *err);

bool job_report_progress(const Job *job, const char *phase, double done, Error *err);
// A trace's row, with nothing counted or timed yet.
TraceRow job_trace_row(const Job *job, const Trace *trace);
void trace_row_add_round(TraceRow *row, const RoundRow *round);
void trace_row_set_fit(TraceRow *row, const Fit *fit);
void job_put_facts(const Job *job, const MemoryPlan *memory, json_t *facts);
