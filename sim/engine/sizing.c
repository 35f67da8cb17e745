#include "sim/engine/sizing.h"

#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/engine/requests.h"

unsigned run_target_parts(const Job *job) {
    return uses_saved_states(&job->engine) ? MODEL_ENDS : MODEL_ENDS | MODEL_LAYERS;
}

static int descending(const void *a, const void *b) {
    return *(const int *)b - *(const int *)a;
}

typedef struct {
    int longest;
    int64_t fullest_batch, all;
} PageNeeds;

static PageNeeds page_needs(const Job *job, const Workload *workload, int request_slots) {
    int *pages = NEW(int, workload->count);
    for (size_t i = 0; i < workload->count; i++) pages[i] = request_pages(&workload->items[i], job);
    qsort(pages, workload->count, sizeof *pages, descending);
    PageNeeds needs = {pages[0], 0, 0};
    for (size_t i = 0; i < workload->count; i++) needs.all += pages[i];
    for (int i = 0; i < request_slots; i++) needs.fullest_batch += pages[i];
    free(pages);
    return needs;
}

static ExecutorSetup setup_for(const Job *job, const Workload *workload) {
    const EngineOptions *engine = &job->engine;
    bool greedy = true;
    int64_t tokens = 0; // that one step could hold, were there no budget
    for (const Request *request = workload->items; request < workload->items + workload->count;
         request++) {
        greedy = greedy && job_sampling(job, &job->traces->items[request->trace]).temperature == 0;
        tokens += mixes_steps(engine) ? sequence_reach(request->end, job->spec.draft_length)
                                      : request->prompt_length;
    }
    bool few = workload->count < (size_t)engine->batch_size;
    return (ExecutorSetup){
        .job = job,
        .pages = {.request_slots = few ? (int)workload->count : engine->batch_size,
                  .page_size = engine->page_size},
        .prefill_chunk = tokens < engine->prefill_chunk ? (int)tokens : engine->prefill_chunk,
        .greedy = greedy,
    };
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

bool size_run(const Job *job, Drafter *drafter, const Workload *workload, const States *states,
              ExecutorSetup *setup, MemoryPlan *memory, Error *err) {
    const EngineOptions *engine = &job->engine;
    *setup = setup_for(job, workload);
    setup->drafter = drafter;
    setup->saved = uses_saved_states(engine) ? states : NULL;
    PageNeeds needs = page_needs(job, workload, setup->pages.request_slots);
    setup->pages.pages_per_request = needs.longest;
    int64_t least =
        (engine->steady_steps ? needs.fullest_batch : needs.longest) * engine->page_size;
    int64_t allowed = engine->cache_tokens ? engine->cache_tokens : INT32_MAX;
    if (allowed < least) {
        return error_input(err, "the cache may hold %lld tokens (cache_tokens), but %s needs %lld",
                           (long long)allowed,
                           engine->steady_steps ? "the full batch of steady_steps"
                                                : "the longest trace with its drafts",
                           (long long)least);
    }
    unsigned parts = run_target_parts(job);
    ExecutorBytes bytes = executor_bytes(setup);
    *memory =
        (MemoryPlan){.weights = job_weight_bytes(job, parts) + drafter_needs(drafter).weight_bytes,
                     .working = bytes.working,
                     .cache_bytes_per_token = bytes.cache_per_token};
    if (!job_fit_memory(job, parts, least, memory, err)) return false;
    setup->pages.pages =
        (int)smaller(shares_prefixes(engine) ? needs.all : needs.fullest_batch,
                     smaller(allowed, memory->tokens_that_fit) / engine->page_size);
    memory->cache_tokens = (int64_t)setup->pages.pages * engine->page_size;
    memory->cache = memory->cache_tokens * bytes.cache_per_token;
    return true;
}
