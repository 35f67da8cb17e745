// What a recording is, whether a model or a server answers. Prompts go in chunks, and each finished
// chunk is saved in the folder OUTPUT.partial, from which an interrupted recording goes on.
#pragma once

#include "traces/record/prompts.h"

enum { DEFAULT_NEW_TOKENS = 256 };

typedef struct {
    size_t output_tokens;
    size_t resumed;  // traces that an earlier attempt had saved
    size_t at_limit; // traces as long as they were allowed to be
    size_t no_room;  // turns left out, because their prompt fills the model's context
    size_t greedy;   // traces at temperature 0
} RecordingTally;

typedef struct {
    PromptSet prompts;
    Codec *codec; // NULL where a server tokenizes
    const char *output;
    Digest identity; // of the model and settings; saved chunks of another identity are not used
    double temperature, top_p; // NAN for the prompt's own
    int top_k;                 // below 0 likewise
    int max_new_tokens;        // 0 likewise
    int context;

    char *folder;
    TraceSet traces; // of the chunks collected so far
    RecordingTally tally;
} Recording;

// With its names, and the sampling settings that it is really made with.
Trace recording_start_trace(const Recording *recording, const Prompt *prompt, int turn);
// The most tokens that a reply may have; 0 where the prompt fills the context.
int recording_room(const Recording *recording, const Prompt *prompt, size_t prompt_length);

// Refuses what would fail only after the work.
bool recording_open(Recording *recording, Error *err);
// The file of `count` prompts, named after all that decides its contents.
char *recording_chunk_path(const Recording *recording, const Prompt *first, size_t count);
// Adds their saved traces.
bool recording_collect(Recording *recording, const Prompt *first, size_t count, bool resumed,
                       Error *err);
void recording_remove_chunks(const Recording *recording);
void recording_free(Recording *recording);
