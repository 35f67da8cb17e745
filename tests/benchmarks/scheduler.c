// The mixed scheduler's own time for each step at 256 requests, and its growth with the number of
// traces. No model runs: a script accepts drafts. STEP_US is the step that it is held against.
//   build/benchmarks/scheduler STEP_US
#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "tests/support/host_steps.h"

#include <math.h>
#include <stdio.h>

enum { REQUESTS = 256, PAGE_SIZE = 64, CACHE_TOKENS = 600000, BLOCK = 512, BLOCKS = 8 };
enum { FEWEST_TRACES = 2000, MOST_TRACES = 32000, VOCABULARY = 150000 };
#define MAX_SHARE_OF_STEP 0.02
#define MAX_GROWTH_PER_TRACE 1.5

// Other processes do not count.
static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// Prompts of 512 to 4,096 tokens, which start with up to three blocks of one of 64 documents.
static TraceSet make_traces(int count) {
    TraceSet traces = {.items = NEW(Trace, count), .count = (size_t)count};
    Rng rng = {.key = 1};
    for (int i = 0; i < count; i++) {
        Trace *trace = &traces.items[i];
        *trace = (Trace){.id = string_format("%d", i),
                         .prompt_length = rng_between(&rng, BLOCK, BLOCK * BLOCKS),
                         .arrival_s = NAN,
                         .hash_ids = NEW(int32_t, BLOCKS),
                         .hash_count = rng_between(&rng, 0, 3),
                         .hash_block_size = BLOCK};
        trace->length = trace->prompt_length + rng_between(&rng, 100, 900);
        int document = rng_between(&rng, 0, 63);
        for (int block = 0; block < BLOCKS; block++)
            trace->hash_ids[block] = document * BLOCKS + block;
    }
    return traces;
}

// Returns the microseconds for each trace.
static double serve(int count, double *step_us) {
    TraceSet traces = make_traces(count);
    Model model = {.config = {.vocabulary = VOCABULARY}};
    Job job = {.target = &model,
               .traces = &traces,
               .engine = {.batch_size = REQUESTS,
                          .page_size = PAGE_SIZE,
                          .prefill_chunk = 8192,
                          .scheduler = SCHEDULER_MIXED,
                          .prefix_cache = true},
               .spec = {.draft_length = 3, .accept_rates = {3, {0.8, 0.6, 0.4}}}};
    Workload workload;
    Scheduler scheduler;
    RoundRequest *rounds = NEW(RoundRequest, REQUESTS);
    workload_build(&workload, &job, &(Error){0});
    scheduler_open(&scheduler, &job, &workload,
                   (PageGeometry){.request_slots = REQUESTS,
                                  .page_size = PAGE_SIZE,
                                  .pages = CACHE_TOKENS / PAGE_SIZE});
    double seconds = 0, full_seconds = 0;
    int full_steps = 0;
    while (scheduler_has_work(&scheduler)) {
        double start = thread_seconds();
        const StepBatch *batch = &scheduler_schedule(&scheduler)->batch;
        StepResult result = scripted_step(&job, batch, rounds);
        scheduler_update(&scheduler, &result);
        double spent = thread_seconds() - start;
        seconds += spent;
        if (batch->decode_count + batch->chunk_count < REQUESTS) continue;
        full_seconds += spent;
        full_steps++;
    }
    CacheCounts counts = scheduler.requests.counts;
    *step_us = MICROSECONDS_PER_SECOND * full_seconds / full_steps;
    double trace_us = MICROSECONDS_PER_SECOND * seconds / count;
    printf("%6d traces: %5.1f us in each of %d full steps, %5.1f us a trace; %.0f%% hits, %lld "
           "preemptions\n",
           count, *step_us, full_steps, trace_us,
           100.0 * (double)counts.hit_tokens / (double)counts.prompt_tokens,
           (long long)counts.preemptions);
    scheduler_close(&scheduler);
    workload_free(&workload);
    traces_free(&traces);
    free(rounds);
    return trace_us;
}

int main(int argc, char **argv) {
    double model_step_us = argc == 2 ? strtod(argv[1], NULL) : 0, step_us = NAN;
    if (!(model_step_us > 0)) {
        fprintf(stderr, "usage: %s STEP_US\n", argv[0]);
        return ERROR_INPUT;
    }
    double first = serve(FEWEST_TRACES, &step_us), last = NAN;
    for (int count = 4 * FEWEST_TRACES; count <= MOST_TRACES; count *= 4)
        last = serve(count, &step_us);
    printf("%.2f%% of a step of %g us\n", 100 * step_us / model_step_us, model_step_us);
    bool met = step_us < MAX_SHARE_OF_STEP * model_step_us && last < MAX_GROWTH_PER_TRACE * first;
    if (!met) fputs("the scheduler missed its target: under 2% of a step, and linear\n", stderr);
    return !met;
}
