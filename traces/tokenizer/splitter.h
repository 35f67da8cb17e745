// The "pre_tokenizer" of tokenizer.json: steps that cut text into the words that BPE encodes.
#pragma once

#include "traces/tokenizer/bpe.h"
#include "traces/tokenizer/normalizer.h"

// What becomes of a match.
typedef enum {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
} SplitBehavior;

typedef struct {
    Pattern *pattern; // NULL leaves the piece whole
    SplitBehavior behavior;
    bool invert;
    bool prefix_space; // a piece that starts with no space gets one first
} SplitStep;

typedef struct {
    SplitStep steps[MAX_TOKENIZER_STEPS];
    size_t count;
    bool byte_level;    // the last step is ByteLevel
    struct Memo *memos; // the ids of short pieces met lately
    Text spaced;        // scratch
} Splitter;

// Appends the steps of `definition`, which may be NULL.
bool splitter_read(Splitter *splitter, const json_t *definition, Error *err);
bool splitter_add(Splitter *splitter, const char *expression, SplitBehavior behavior, Error *err);
// Cuts `text` into words and appends their ids.
bool splitter_encode(Splitter *splitter, Bytes text, Bpe *bpe, IntList *ids, Error *err);
void splitter_free(Splitter *splitter);
