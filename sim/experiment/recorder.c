#include "sim/experiment/recorder.h"

#include "base/file.h"
#include "sim/experiment/end_tokens.h"
#include "traces/format.h"

// The batch drains at a chunk's end, so a chunk is several batches.
enum { BATCHES_PER_CHUNK = 4 };

typedef struct {
    const Recording *recording;
    const Job *job;
    Prompt *prompts;
    size_t count;
    TraceSet *turns;    // [count] each prompt's finished turns
    double done, share; // of the whole recording: before the engine's current run, and in it
} PromptChunk;

// Adds a trace whose output is a placeholder of the greatest length, unless there is no room for
// any.
static bool add_request(const PromptChunk *chunk, size_t index, int turn, TraceSet *requests,
                        Error *err) {
    IntList reply = {0}, ids = {0};
    if (turn > 0) {
        const Trace *last = &chunk->turns[index].items[turn - 1];
        bool ended = end_tokens_have(&chunk->job->target->config, last->tokens[last->length - 1]);
        int_list_append(&reply, last->tokens + last->prompt_length,
                        last->length - last->prompt_length - ended);
    }
    bool ok = prompt_turn(&chunk->prompts[index], turn, &reply, chunk->recording->codec, &ids, err);
    size_t prompt_length = ids.count;
    int room = recording_room(chunk->recording, &chunk->prompts[index], prompt_length);
    if (ok && room > 0) {
        for (int i = 0; i < room; i++) int_list_add(&ids, 0);
        Trace trace = recording_start_trace(chunk->recording, &chunk->prompts[index], turn);
        ok = trace_set_tokens(&trace, &ids, prompt_length, err);
        traces_add(requests, &trace);
    }
    int_list_free(&reply);
    int_list_free(&ids);
    return ok;
}

static bool report_progress(void *context, const char *phase, double done) {
    const PromptChunk *chunk = context;
    const Progress *progress = &chunk->job->progress;
    return !progress->report ||
           progress->report(progress->context, phase, chunk->done + chunk->share * done);
}

static bool generate(PromptChunk *chunk, TraceSet *requests, Error *err) {
    Job job = *chunk->job;
    job.traces = requests;
    job.engine.max_new_tokens = job.engine.steady_steps = 0;
    job.engine.time_kernels = job.engine.trace_arrivals = false;
    job.engine.request_rate = 0;
    job.progress = (Progress){.report = report_progress, .context = chunk};
    Record record;
    record_init(&record);
    bool ok = engine_run(&job, &record, err);
    const Table *table = record_table(&record, "tokens");
    const int32_t *owners = table_ints(table, "trace"), *tokens = table_ints(table, "token");
    for (size_t i = 0; i < requests->count; i++) {
        requests->items[i].length = requests->items[i].prompt_length;
    }
    for (size_t row = 0; ok && table && row < table->rows; row++) {
        Trace *trace = &requests->items[owners[row]];
        trace->tokens[trace->length++] = tokens[row];
    }
    record_free(&record);
    return ok;
}

static bool record_turn(PromptChunk *chunk, int turn, Error *err) {
    TraceSet requests = {.path = string_copy(chunk->recording->prompts.name)};
    IntList askers = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < chunk->count; i++) {
        bool goes_on = chunk->turns[i].count == (size_t)turn;
        if (!goes_on || turn >= prompt_turn_count(&chunk->prompts[i])) continue;
        ok = add_request(chunk, i, turn, &requests, err);
        if (askers.count < requests.count) int_list_add(&askers, (int32_t)i);
    }
    ok = ok && (requests.count == 0 || generate(chunk, &requests, err));
    for (size_t i = 0; ok && i < askers.count; i++) {
        Trace *trace = &requests.items[i];
        int prompt = trace->prompt_length;
        trace->length = prompt + stops_cut(&chunk->prompts[askers.items[i]].stops,
                                           chunk->recording->codec->tokenizer,
                                           trace->tokens + prompt, trace->length - prompt);
        traces_add(&chunk->turns[askers.items[i]], trace);
    }
    int_list_free(&askers);
    traces_free(&requests);
    return ok;
}

static bool record_chunk(PromptChunk chunk, const char *path, Error *err) {
    int turns = 1;
    for (size_t i = 0; i < chunk.count; i++)
        turns = max_int(turns, prompt_turn_count(&chunk.prompts[i]));
    chunk.turns = NEW(TraceSet, chunk.count);
    chunk.share /= turns;
    bool ok = true;
    for (int turn = 0; ok && turn < turns; turn++) {
        ok = record_turn(&chunk, turn, err);
        chunk.done += chunk.share;
    }
    TraceSet all = {0};
    for (size_t i = 0; i < chunk.count; i++) {
        for (size_t j = 0; j < chunk.turns[i].count; j++)
            traces_add(&all, &chunk.turns[i].items[j]);
        traces_free(&chunk.turns[i]);
    }
    ok = ok && traces_save(&all, path, err);
    traces_free(&all);
    free(chunk.turns);
    return ok;
}

static bool record_chunks(Recording *recording, const Job *job, Error *err) {
    size_t total = recording->prompts.count,
           size = (size_t)BATCHES_PER_CHUNK * job->engine.batch_size;
    bool ok = true;
    for (size_t first = 0; ok && first < total; first += size) {
        size_t count = total - first < size ? total - first : size;
        PromptChunk chunk = {.recording = recording,
                             .job = job,
                             .prompts = recording->prompts.items + first,
                             .count = count,
                             .done = (double)first / (double)total,
                             .share = (double)count / (double)total};
        char *path = recording_chunk_path(recording, chunk.prompts, count);
        bool saved = file_exists(path);
        ok = (saved || record_chunk(chunk, path, err)) &&
             recording_collect(recording, chunk.prompts, count, saved, err);
        free(path);
    }
    return ok;
}

bool recorder_run(Recording *recording, const Job *job, Error *err) {
    const PromptSet *prompts = &recording->prompts;
    for (size_t i = 0; i < prompts->count; i++) {
        const Trace *first = &prompts->items[i].first;
        if (trace_check_tokens(first, job->target->config.vocabulary, err)) continue;
        return error_prefix(err, "%s:%zu", prompts->name, first->line);
    }
    recording->context = job->target->config.context;
    bool ok = recording_open(recording, err) && record_chunks(recording, job, err) &&
              traces_save(&recording->traces, recording->output, err);
    if (ok) recording_remove_chunks(recording);
    return ok;
}
