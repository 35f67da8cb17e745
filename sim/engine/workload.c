#include "sim/engine/workload.h"

#include "base/memory.h"
#include "base/random.h"
#include "sim/engine/job.h"

#include <math.h>
#include <string.h>

enum { STREAM_REQUESTS, STREAM_ARRIVALS, STREAM_TEXT, STREAM_PREFIXES };

// The copies of a trace start evenly spread over it: rows with the same text would share experts.
static Request request_for(const Job *job, int index, int copies) {
    int count = (int)job->traces->count;
    const Trace *trace = &job->traces->items[index % count];
    uint64_t key = random_key(random_key(job->engine.seed, STREAM_REQUESTS),
                              hash_bytes(trace->id, strlen(trace->id)));
    int copy = index / count;
    return (Request){.index = index,
                     .trace = index % count,
                     .skipped_tokens = (int)((int64_t)trace->length * copy / copies),
                     .prompt_length = trace->prompt_length,
                     .end = trace->length,
                     .key = random_key(key, copy),
                     .arrival_s = NAN};
}

bool context_is_pinned(const Job *job) {
    return job->engine.mode == MODE_REPLAY && (job_is_scripted(job) || job->spec.draft_length == 0);
}

static bool set_length(Request *request, const Job *job, Error *err) {
    const EngineOptions *engine = &job->engine;
    int context = job_context(job);
    if (engine->steady_steps) {
        if (engine->context) request->prompt_length = engine->context;
        int window = context_is_pinned(job) ? 1 : STEADY_WINDOW;
        int growth = window + job->spec.draft_length + 2; // so that it never finishes
        request->end = request->prompt_length + growth;
        if (request->end > context) {
            return error_input(err,
                               "steady_steps needs room for %d tokens after a context of %d, but "
                               "the model's context is %d: lower `context`",
                               growth, request->prompt_length, context);
        }
    } else if (engine->mode == MODE_LIVE && engine->max_new_tokens) {
        int room = context - request->prompt_length;
        request->end = request->prompt_length + min_int(engine->max_new_tokens, room);
    }
    return true;
}

static int by_arrival(const void *left, const void *right) {
    const Request *a = left, *b = right;
    return a->arrival_s != b->arrival_s ? (a->arrival_s < b->arrival_s ? -1 : 1)
                                        : a->index - b->index;
}

// The first recorded arrival is time 0, and so is that of a trace that records none.
static void follow_recorded_arrivals(Workload *workload, const TraceSet *traces) {
    double first = NAN;
    for (size_t i = 0; i < traces->count; i++) first = fmin(first, traces->items[i].arrival_s);
    if (isnan(first)) return;
    for (size_t i = 0; i < traces->count; i++) {
        workload->items[i].arrival_s = fmax(traces->items[i].arrival_s - first, 0);
    }
    qsort(workload->items, workload->count, sizeof(Request), by_arrival);
}

static void draw_poisson_arrivals(Workload *workload, const EngineOptions *engine) {
    Rng rng = {.key = random_key(engine->seed, STREAM_ARRIVALS)};
    double now = 0;
    for (size_t i = 0; i < workload->count; i++) {
        workload->items[i].arrival_s = now;
        now -= log1p(-(double)rng_uniform(&rng)) / engine->request_rate;
    }
}

bool workload_build(Workload *workload, const Job *job, Error *err) {
    const EngineOptions *engine = &job->engine;
    size_t count = engine->steady_steps ? (size_t)engine->batch_size : job->traces->count;
    *workload = (Workload){NEW(Request, count), count};
    int copies = divide_up((int)count, (int)job->traces->count);
    for (size_t i = 0; i < count; i++) {
        workload->items[i] = request_for(job, (int)i, copies);
        if (!set_length(&workload->items[i], job, err)) return false;
    }
    if (engine->steady_steps || uses_saved_states(engine)) return true;
    if (engine->request_rate > 0) {
        draw_poisson_arrivals(workload, engine);
    } else if (engine->trace_arrivals) {
        follow_recorded_arrivals(workload, job->traces);
    }
    return true;
}

Workload workload_for_warm_up(const Workload *workload, const Job *job) {
    int count = job->engine.batch_size;
    if ((size_t)count > workload->count) count = (int)workload->count;
    Workload brief = {duplicate(workload->items, count * sizeof(Request)), count};
    for (Request *request = brief.items; request < brief.items + count; request++) {
        int output = request->end - request->prompt_length;
        request->prompt_length =
            min_int(request->prompt_length, divide_up(job->engine.prefill_chunk, count));
        request->end = request->prompt_length + output;
        request->arrival_s = NAN;
    }
    return brief;
}

void workload_free(Workload *workload) {
    free(workload->items);
    *workload = (Workload){0};
}

// Blocks of prompts that have one of a trace's hash_ids have one text. A steady run's stay apart,
// as rows with the same text would share experts.
static uint64_t made_up_token(const Job *job, const Trace *trace, int position, uint64_t own) {
    if (!trace->hash_count || position >= trace->prompt_length || job->engine.steady_steps)
        return own;
    int block = position / trace->hash_block_size;
    if (block >= trace->hash_count) return own;
    return random_key(random_key(STREAM_PREFIXES, (uint64_t)trace->hash_ids[block]),
                      position % trace->hash_block_size);
}

void request_text(const Request *request, const Job *job, int first, int count, int32_t *text) {
    const TraceSet *traces = job->traces;
    size_t index = request->trace;
    // Not from the seed, which is no part of a plain replay's key.
    uint64_t text_key = random_key(STREAM_TEXT, request->index);
    int vocabulary = job->target->config.vocabulary;
    for (int i = 0, next = request->skipped_tokens + first; i < count; i++, next++) {
        while (next >= traces->items[index].length) {
            next -= traces->items[index].length;
            index = (index + 1) % traces->count;
        }
        const Trace *trace = &traces->items[index];
        text[i] = trace->tokens
                      ? trace->tokens[next]
                      : (int32_t)(made_up_token(job, trace, next, random_key(text_key, first + i)) %
                                  vocabulary);
    }
}
