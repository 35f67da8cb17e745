// A model, traces and a job for engine tests. All of it is released when the test ends.
#pragma once

#include "sim/engine/engine.h"
#include "tests/support/scratch.h"

typedef struct {
    Model model, draft_model;
    TraceSet traces;
    Job job; // with the settings' defaults, but no kernel pass
} Stage;

// In fp32. Without a GPU, a CUDA stage skips the test.
Stage *stage_open(DeviceKind kind, const char *model, ModelOptions options);
// The bundled model and its first traces, cut to so many output tokens (0 keeps all).
Stage *stage_bundled(DeviceKind kind, int traces, int output_tokens);
void stage_add_drafter(Stage *stage, const char *folder); // for the job's drafter
Trace *stage_add_trace(Stage *stage, const int32_t *tokens, int prompt_length, int length);

// Runs the job in its mode.
const Record *job_record(const Job *job);
// The same, into a record for the caller to free.
bool job_fill_record(const Job *job, Record *record, Error *err);
// The message with which job_check refuses it.
const char *job_refusal(const Job *job);

// These fail the test where there is no such table or column.
size_t rows_in(const Record *record, const char *table);
const int32_t *ints_in(const Record *record, const char *table, const char *column);
const double *reals_in(const Record *record, const char *table, const char *column);
double sum_in(const Record *record, const char *table, const char *column);
double acceptance_length_in(const Record *record);
// Whether each trace has the same rounds in both, in whatever steps they fell.
bool same_rounds(const Record *a, const Record *b);

// Defines `name_cpu` and `name_gpu`. The body that follows takes `kind`.
#define TestOnBothBackEnds(suite, name)                                                            \
    static void name(DeviceKind kind);                                                             \
    Test(suite, name##_cpu) {                                                                      \
        name(DEVICE_CPU);                                                                          \
    }                                                                                              \
    Test(suite, name##_gpu) {                                                                      \
        name(DEVICE_CUDA);                                                                         \
    }                                                                                              \
    static void name(DeviceKind kind)
