#include "traces/record/recording.h"

#include "base/file.h"
#include "base/io/writer.h"
#include "traces/format.h"

#include <dirent.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Trace recording_start_trace(const Recording *recording, const Prompt *prompt, int turn) {
    const Trace *first = &prompt->first;
    Trace trace = trace_empty();
    trace.id = prompt_turn_count(prompt) > 1 ? string_format("%s/%d", first->id, turn + 1)
                                             : string_copy(first->id);
    trace.category = string_copy(first->category);
    trace.line = first->line;
    trace.temperature = isnan(recording->temperature) ? first->temperature : recording->temperature;
    if (isnan(trace.temperature)) trace.temperature = 0;
    trace.top_p = isnan(recording->top_p) ? first->top_p : recording->top_p;
    trace.top_k = recording->top_k < 0 ? first->top_k : recording->top_k;
    return trace;
}

int recording_room(const Recording *recording, const Prompt *prompt, size_t prompt_length) {
    int own = prompt->stops.max_tokens, asked = recording->max_new_tokens;
    int limit = own && asked ? min_int(own, asked) : own + asked ? own + asked : DEFAULT_NEW_TOKENS;
    int context = min_int(recording->context, MAX_TRACE_TOKENS);
    return prompt_length < (size_t)context ? min_int(limit, context - (int)prompt_length) : 0;
}

static bool check_prompts(const Recording *recording, Error *err) {
    const PromptSet *prompts = &recording->prompts;
    bool ok = true, any_has_room = false;
    for (const Prompt *prompt = prompts->items; ok && prompt < prompts->items + prompts->count;
         prompt++) {
        any_has_room = any_has_room || recording_room(recording, prompt, prompt->first.length) > 0;
        Trace last = recording_start_trace(recording, prompt, prompt_turn_count(prompt) - 1);
        ok = trace_check_names(&last, err) || error_prefix(err, "%s:%zu", prompts->name, last.line);
        trace_free(&last);
    }
    return ok && (any_has_room ||
                  error_input(err, "%s: every prompt fills the model's context of %d tokens",
                              prompts->name, recording->context));
}

bool recording_open(Recording *recording, Error *err) {
    const char *output = recording->output;
    // Standard output and devices have no place beside them.
    bool homeless = string_equals(output, "-") ||
                    (string_starts_with(output, "/dev/") && writer_is_in_place(output));
    recording->folder = homeless ? string_format("specsim-%s.partial", recording->identity.hex)
                                 : string_format("%s.partial", output);
    if (!check_prompts(recording, err)) return false;
    if (writer_is_in_place(output)) return true; // opening a pipe would end it
    Writer trial = {0};
    bool writable = writer_open(&trial, output, err);
    writer_close(&trial);
    return writable;
}

char *recording_chunk_path(const Recording *recording, const Prompt *first, size_t count) {
    Hasher *hasher = hasher_new();
    Text text = {0};
    hasher_add_string(hasher, recording->identity.hex);
    for (size_t i = 0; i < count; i++) {
        text_clear(&text);
        trace_format(&first[i].first, &text);
        hasher_add_string(hasher, text.data);
        hasher_add_string(hasher, first[i].record.hex);
    }
    text_free(&text);
    return string_format("%s/%s.jsonl", recording->folder, hasher_finish(hasher).hex);
}

// Moves the next saved trace over, if it is this turn's.
static bool collect_turn(Recording *recording, const Prompt *prompt, int turn, Trace *next) {
    Trace expected = recording_start_trace(recording, prompt, turn);
    bool found = string_equals(next->id, expected.id);
    trace_free(&expected);
    if (!found) return false;
    RecordingTally *tally = &recording->tally;
    int length = next->length - next->prompt_length;
    tally->output_tokens += length;
    tally->at_limit += length >= recording_room(recording, prompt, next->prompt_length);
    tally->greedy += next->temperature == 0;
    traces_add(&recording->traces, next);
    return true;
}

bool recording_collect(Recording *recording, const Prompt *first, size_t count, bool resumed,
                       Error *err) {
    char *path = recording_chunk_path(recording, first, count);
    struct stat status;
    TraceSet saved = {0};
    bool is_empty = stat(path, &status) == 0 && status.st_size == 0; // no prompt had room
    bool ok = is_empty || traces_load(&saved, path, NULL, err);
    size_t taken = 0;
    for (const Prompt *prompt = first; ok && prompt < first + count; prompt++) {
        for (int turn = 0; turn < prompt_turn_count(prompt); turn++) {
            bool found =
                taken < saved.count && collect_turn(recording, prompt, turn, &saved.items[taken]);
            taken += found;
            recording->tally.no_room += !found;
        }
    }
    if (resumed) recording->tally.resumed += taken;
    traces_free(&saved);
    free(path);
    return ok;
}

// Only what a recording writes there: files named by a digest, and what a killed one left of them.
static bool is_chunk_file(const char *name) {
    name += *name == '.';
    size_t digits = strspn(name, "0123456789abcdef");
    return digits == sizeof(Digest) - 1 && (string_starts_with(name + digits, ".jsonl") ||
                                            string_starts_with(name + digits, ".metrics"));
}

void recording_remove_chunks(const Recording *recording) {
    DIR *listing = opendir(recording->folder);
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (is_chunk_file(entry->d_name)) unlinkat(dirfd(listing), entry->d_name, 0);
    }
    if (listing) closedir(listing);
    rmdir(recording->folder);
}

void recording_free(Recording *recording) {
    prompts_free(&recording->prompts);
    traces_free(&recording->traces);
    free(recording->folder);
}
