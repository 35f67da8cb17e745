// The settings of speculation. Choices are indices into tables, whose first row is the default.
#pragma once

#include "kernels/tensor.h"

typedef enum {
#define DRAFTER(NAME, name) DRAFTER_##NAME,
#include "sim/spec/drafters/drafters.def"
#undef DRAFTER
    DRAFTER_KINDS,
} DrafterKind;

typedef enum { ENGINE_REFERENCE, ENGINE_VLLM, ENGINE_SGLANG } EngineKind;
typedef enum { PADDING_PADDED, PADDING_UNPADDED, PADDING_MASKED, PADDING_STALE } PaddingKind;
typedef enum {
    ACCEPTANCE_EXACT,
    ACCEPTANCE_REJECTION,
    ACCEPTANCE_BLOCK,
    ACCEPTANCE_TYPICAL,
    ACCEPTANCE_RELAXED,
    ACCEPTANCE_SCRIPTED,
} AcceptanceKind;

// The query lengths that the decode kernel takes.
typedef enum { QUERY_LEN_VARLEN, QUERY_LEN_UNIFORM, QUERY_LEN_SINGLE } QueryLen;

// Bit i stands for row i of the catalogue in sim/spec/faults.h.
typedef uint32_t FaultSet;

typedef struct {
    int count;
    double values[MAX_DRAFT_LENGTH];
} Rates;

enum { MAX_NUMBERS = 16 };

typedef struct {
    int count, values[MAX_NUMBERS];
} Numbers;

typedef struct {
    char text[MAX_NUMBERS * 12];
} NumbersText;

NumbersText numbers_text(const Numbers *numbers); // "2 4 5"

enum { MAX_BATCH_RANGES = 32 };

// The draft length for steps with so many requests, both ends included.
typedef struct {
    int from, to, draft_length;
} BatchRange;

// Rising, from 1.
typedef struct {
    int count;
    BatchRange items[MAX_BATCH_RANGES];
} BatchRanges;

// What a scan found at each position where a round can start, trace after trace.
typedef struct {
    int8_t *matched; // drafts
    size_t count;
    size_t *firsts; // by the run's trace: where its own start or, without any, where it begins
} ScanOutcomes;

typedef struct {
    int draft_length;
    DrafterKind drafter;
    EngineKind engine; // whose conventions the run follows
    Numbers taps;      // none: those of the drafter's config
    PaddingKind padding;
    AcceptanceKind acceptance;
    FaultSet faults;
    double draft_confidence;   // a draft whose probability is lower ends the proposal; 0 is off
    int speculate_below_batch; // no drafts in steps with this many requests or more; 0 is off
    BatchRanges by_batch;      // lowers draft_length
    int ngram_min, ngram_max;  // vLLM's prompt_lookup_min and prompt_lookup_max
    const char *drafts;        // the file of DRAFTER_RECORDED
    double draft_cost_us, draft_token_cost_us; // what its drafting would take
    double typical_threshold, typical_alpha;
    int relaxed_top_k;
    double relaxed_delta;
    bool relaxed_thinking_only;
    int32_t think_start, think_end; // the tokens that it then goes by
    // Scripted: the share of rounds that accept draft i, as vLLM logs it, so never rising. Later
    // drafts go on falling by the last ratio. With none, the trace's accepted_per_round decides.
    Rates accept_rates;
    const ScanOutcomes *outcomes; // or NULL; they take the place of both
} SpecOptions;

// The name of each choice, and NULL after the last.
const char *drafter_name(int index);
const char *engine_name(int index);
const char *padding_name(int index);
const char *acceptance_name(int index);
const char *fault_name(int index);
