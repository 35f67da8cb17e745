#include "sim/experiment/recorder.h"

#include "base/file.h"
#include "base/io/writer.h"
#include "traces/format.h"

#include <dirent.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The batch drains at a chunk's end, so a chunk is several batches.
enum { BATCHES_PER_CHUNK = 4 };

typedef struct {
    const Recording *recording;
    Prompt *prompts;
    size_t count;
    TraceSet *turns;    // [count] each prompt's finished turns
    double done, share; // of the whole recording: before the engine's current run, and in it
} PromptChunk;

static bool is_end_token(const Job *job, int32_t token) {
    const ModelConfig *config = &job->target->config;
    for (int i = 0; i < config->end_token_count; i++) {
        if (config->end_tokens[i] == token) return true;
    }
    return false;
}

static bool has_ended(const Job *job, const Trace *trace) {
    return is_end_token(job, trace->tokens[trace->length - 1]);
}

// A trace keeps the sampling settings that it was really made with.
static Trace start_trace(const Prompt *prompt, int turn, const EngineOptions *engine) {
    const Trace *first = &prompt->first;
    Trace trace = trace_empty();
    trace.id = prompt_turn_count(prompt) > 1 ? string_format("%s/%d", first->id, turn + 1)
                                             : string_copy(first->id);
    trace.category = string_copy(first->category);
    trace.line = first->line;
    trace.temperature = isnan(engine->temperature) ? first->temperature : engine->temperature;
    if (isnan(trace.temperature)) trace.temperature = 0;
    trace.top_p = isnan(engine->top_p) ? first->top_p : engine->top_p;
    trace.top_k = engine->top_k < 0 ? first->top_k : engine->top_k;
    return trace;
}

static int context_of(const Job *job) {
    return min_int(job->target->config.context, MAX_TRACE_TOKENS);
}

// Adds a trace whose output is a placeholder of the greatest length, unless there is no room for
// any.
static bool add_request(const PromptChunk *chunk, size_t index, int turn, TraceSet *requests,
                        Error *err) {
    const Job *job = &chunk->recording->job;
    IntList reply = {0}, ids = {0};
    if (turn > 0) {
        const Trace *last = &chunk->turns[index].items[turn - 1];
        int_list_append(&reply, last->tokens + last->prompt_length,
                        last->length - last->prompt_length - has_ended(job, last));
    }
    bool ok = prompt_turn(&chunk->prompts[index], turn, &reply, chunk->recording->codec, &ids, err);
    size_t prompt_length = ids.count;
    if (ok && prompt_length < (size_t)context_of(job)) {
        int room = min_int(job->engine.max_new_tokens, context_of(job) - (int)prompt_length);
        for (int i = 0; i < room; i++) int_list_add(&ids, 0);
        Trace trace = start_trace(&chunk->prompts[index], turn, &job->engine);
        ok = trace_set_tokens(&trace, &ids, prompt_length, err);
        traces_add(requests, &trace);
    }
    int_list_free(&reply);
    int_list_free(&ids);
    return ok;
}

static bool report_progress(void *context, const char *phase, double done) {
    const PromptChunk *chunk = context;
    const Progress *progress = &chunk->recording->job.progress;
    return !progress->report ||
           progress->report(progress->context, phase, chunk->done + chunk->share * done);
}

static bool generate(PromptChunk *chunk, TraceSet *requests, Error *err) {
    Job job = chunk->recording->job;
    job.traces = requests;
    job.engine.max_new_tokens = 0;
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
    TraceSet requests = {.path = string_copy(chunk->recording->prompts->name)};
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
        traces_add(&chunk->turns[askers.items[i]], &requests.items[i]);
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

// Named after all that decides its contents.
static char *chunk_path(const PromptChunk *chunk, const char *folder) {
    Hasher *hasher = hasher_new();
    Text text = {0};
    hasher_add_string(hasher, chunk->recording->identity.hex);
    for (size_t i = 0; i < chunk->count; i++) {
        text_clear(&text);
        trace_format(&chunk->prompts[i].first, &text);
        append_json(&text, chunk->prompts[i].turns, true);
        hasher_add_string(hasher, text.data);
    }
    text_free(&text);
    return string_format("%s/%s.jsonl", folder, hasher_finish(hasher).hex);
}

// Those that a chunk saved, which are none if no prompt had room.
static bool collect(const char *path, TraceSet *all, Error *err) {
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size == 0) return true;
    TraceSet saved;
    if (!traces_load(&saved, path, NULL, err)) return false;
    for (size_t i = 0; i < saved.count; i++) traces_add(all, &saved.items[i]);
    traces_free(&saved);
    return true;
}

static bool record_chunks(const Recording *recording, const char *folder, TraceSet *all,
                          RecordingTally *tally, Error *err) {
    size_t total = recording->prompts->count;
    size_t size = (size_t)BATCHES_PER_CHUNK * recording->job.engine.batch_size;
    bool ok = true;
    for (size_t first = 0; ok && first < total; first += size) {
        size_t count = total - first < size ? total - first : size, before = all->count;
        PromptChunk chunk = {.recording = recording,
                             .prompts = recording->prompts->items + first,
                             .count = count,
                             .done = (double)first / (double)total,
                             .share = (double)count / (double)total};
        char *path = chunk_path(&chunk, folder);
        bool saved = file_exists(path);
        ok = (saved || record_chunk(chunk, path, err)) && collect(path, all, err);
        if (saved) tally->resumed += all->count - before;
        free(path);
    }
    return ok;
}

// Only what a recording writes there: chunks, and what a killed one left of the chunk in hand.
static bool is_chunk_file(const char *name) {
    name += *name == '.';
    size_t digits = strspn(name, "0123456789abcdef");
    return digits == sizeof(Digest) - 1 && string_starts_with(name + digits, ".jsonl");
}

static void remove_chunks(const char *folder) {
    DIR *listing = opendir(folder);
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (is_chunk_file(entry->d_name)) unlinkat(dirfd(listing), entry->d_name, 0);
    }
    if (listing) closedir(listing);
    rmdir(folder);
}

static void count_traces(const Recording *recording, const TraceSet *all, RecordingTally *tally) {
    for (size_t i = 0; i < recording->prompts->count; i++) {
        tally->no_room += prompt_turn_count(&recording->prompts->items[i]);
    }
    tally->no_room -= tally->traces = all->count;
    for (const Trace *trace = all->items; trace < all->items + all->count; trace++) {
        tally->output_tokens += trace->length - trace->prompt_length;
        tally->at_limit += !has_ended(&recording->job, trace);
        tally->greedy += trace->temperature == 0;
    }
}

static bool check_before_work(const Recording *recording, Error *err) {
    const PromptSet *prompts = recording->prompts;
    bool any_has_room = false;
    for (size_t i = 0; i < prompts->count; i++) {
        const Trace *first = &prompts->items[i].first;
        any_has_room = any_has_room || first->length < context_of(&recording->job);
        if (trace_check_tokens(first, recording->job.target->config.vocabulary, err)) continue;
        return error_prefix(err, "%s:%zu", prompts->name, first->line);
    }
    if (!any_has_room) {
        return error_input(err, "%s: every prompt fills the model's context of %d tokens",
                           prompts->name, context_of(&recording->job));
    }
    if (writer_is_in_place(recording->output)) return true; // opening a pipe would end it
    Writer trial = {0};
    bool writable = writer_open(&trial, recording->output, err);
    writer_close(&trial);
    return writable;
}

bool recording_run(const Recording *recording, RecordingTally *tally, Error *err) {
    *tally = (RecordingTally){0};
    if (!check_before_work(recording, err)) return false;
    // Standard output and devices have no place beside them.
    bool homeless =
        string_equals(recording->output, "-") ||
        (string_starts_with(recording->output, "/dev/") && writer_is_in_place(recording->output));
    char *folder = homeless ? string_format("specsim-%s.partial", recording->identity.hex)
                            : string_format("%s.partial", recording->output);
    TraceSet all = {0};
    bool ok = record_chunks(recording, folder, &all, tally, err) &&
              traces_save(&all, recording->output, err);
    if (ok) {
        remove_chunks(folder);
        count_traces(recording, &all, tally);
    }
    traces_free(&all);
    free(folder);
    return ok;
}
