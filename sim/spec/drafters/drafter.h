// What proposes drafts. A drafter owns its state, and its callers see only traits and needs.
#pragma once

#include "sim/model/rows.h"
#include "sim/model/traffic.h"
#include "sim/spec/drafters/drafting.h"
#include "sim/spec/options.h"
#include "sim/spec/tasks/round_args.h"
#include "traces/trace.h"

// They decide which settings and faults apply.
typedef enum {
    TRAIT_NETWORK = 1 << 0,       // it runs on the device, has a cache, and gives probabilities
    TRAIT_FOLDER = 1 << 1,        // it is read from `draft_model`
    TRAIT_FILE = 1 << 2,          // it is read from `drafts`
    TRAIT_NGRAMS = 1 << 3,        // it looks its drafts up in the text
    TRAIT_STEPWISE = 1 << 4,      // each draft takes a pass of its own
    TRAIT_TARGET_STATES = 1 << 5, // its cache entries come from the target's states
    TRAIT_FINAL_STATE = 1 << 6,   // those are the ones after the final norm
    TRAIT_FEEDBACK = 1 << 7,      // its own state, joined to an embedding, feeds its next step
    TRAIT_TAPS = 1 << 8, // it reads the target's inner layers, and may have a reduced vocabulary
} DrafterTrait;

typedef struct {
    const SpecOptions *spec;
    const Model *target, *folder; // `folder` is what draft_folder_open made of `draft_model`
    const TraceSet *traces;
    bool recycled; // the run joins and repeats their text
} DrafterSetup;

typedef struct {
    int shift;    // its row for token p + 1 stands at position p + shift
    Numbers taps; // of the target, ascending
    const char *taps_origin;
    BlockShape block;
    bool length_matters; // a draft depends on how many follow it
    int trained_length;  // the longest draft that its training saw; 0 where that is not stated
    bool lacks_map;      // its vocabulary is reduced, and its folder does not say to which tokens
    size_t weight_bytes; // of what `place` puts on the device
    bool has_confidence, has_recorded_q; // on the host: which HostOdds it gives
} DrafterNeeds;

// What a run gives a network to work in.
typedef struct {
    ForwardSetup shape;
    const BlockTable *table;
    int proposals; // that may be under way, each with a state kept for it
} DraftRoom;

// By row of the target's last pass.
typedef struct {
    View residual, normed; // before and after the final norm
    View taps;             // side by side
} TargetStates;

// The text so far: `tokens[position]` is the newest.
typedef struct {
    int trace;
    const int32_t *tokens;
    int prompt_length, position;
} History;

// By draft of one proposal.
typedef struct {
    const float *confidence;
    const float *recorded_q; // of the recorded token there, after the recorded ones before it
} HostOdds;

typedef struct Drafter Drafter;
typedef struct DraftConfig DraftConfig;

typedef struct {
    const char *name;   // how an entry of `architectures` ends
    const char *family; // of its layers; NULL is the config's model_type
    bool only_family;   // under another model_type, the name stands for something else
} DraftArchitecture;

typedef struct {
    const char *name;
    unsigned traits;                     // DrafterTrait bits
    unsigned target_parts, folder_parts; // ModelPart bits that must be loaded for it
    size_t size;                         // of its struct, which starts with a Drafter
    // Optional: why it cannot run with these settings.
    const char *(*conflict)(const SpecOptions *spec);
    // For a folder in a format of its own: how to know it, and the geometry of its layers. The
    // speculators format goes by the drafter's name.
    const DraftArchitecture *architectures; // ends with a zeroed one
    const char *telltale_key;               // optional: marks a config of any other architecture
    bool reads_models;                      // it takes an ordinary model's folder too
    bool (*read_layers)(DraftConfig *config, const char *family, const ModelOptions *options,
                        ModelConfig *layers, Error *err);
    // Optional: checks and reads its inputs, and states its needs.
    bool (*open)(Drafter *drafter, Error *err);
    void (*close)(Drafter *drafter); // optional; also called after a failed open

    // A drafter on the host has `look_up`. It returns how many drafts it wrote, at most `limit`.
    int (*look_up)(const Drafter *drafter, const History *history, int limit, int32_t *drafts);
    HostOdds (*odds)(const Drafter *drafter, const History *history); // optional
    void (*put_facts)(const Drafter *drafter, struct json_t *facts);  // optional

    // A network has these. `place` is optional, and walks over the weights in its own folder. A
    // pool with no device only counts, and `prepare` follows the loading.
    void (*place)(Drafter *drafter, Loader *loader);
    void (*allocate)(Drafter *drafter, Pool *pool, const DraftRoom *room);
    void (*prepare)(Drafter *drafter);
    // Both only queue work. `observe` is prefill and catch-up: each row takes the target's state
    // by its `source`, and a row's own state is kept for the proposal that its destination names.
    void (*observe)(const Drafter *drafter, Pass *pass, const TargetStates *target);
    void (*propose)(const Drafter *drafter, Drafting *drafting);
} DrafterType;

// What every network has, and what its callers may read.
typedef struct {
    Forward forward;
    Cache cache;
    RowBuffer rows;
    View kept; // by proposal; then as many again, for drafter_save_state
    int proposals;
    Traffic observing, drafting; // of one pass
    double head_bytes;           // read for each draft
} Network;

struct Drafter {
    const DrafterType *type;
    DrafterSetup setup;
    DrafterNeeds needs;
    Network network; // zeroed on the host
};

#define DRAFTER(NAME, name) extern const DrafterType name##_drafter;
#include "sim/spec/drafters/drafters.def"
#undef DRAFTER

// NULL where the draft length is 0.
const DrafterType *drafter_type(const SpecOptions *spec);
// Whether the run drafts, with a drafter that has all those traits.
bool drafter_has(const SpecOptions *spec, unsigned traits);
// Why the settings do not suit their drafter, or NULL.
const char *drafter_conflict(const SpecOptions *spec);

// Gives NULL where the draft length is 0.
bool drafter_open(Drafter **drafter, const DrafterSetup *setup, Error *err);
void drafter_close(Drafter *drafter);            // takes NULL
bool drafter_is_network(const Drafter *drafter); // takes NULL

void drafter_put_facts(const Drafter *drafter, struct json_t *facts); // takes NULL

// For a drafter that is no network, or NULL, these do nothing and give zeros.
void drafter_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room);
bool drafter_prepare(Drafter *drafter, Pool *pool, Error *err);
size_t drafter_scratch_bytes(const Drafter *drafter);
DrafterNeeds drafter_needs(const Drafter *drafter);
// A proposal's kept state, to a spare place and back.
void drafter_save_state(const Drafter *drafter, int proposal);
void drafter_restore_state(const Drafter *drafter, int proposal);

// Adds to the network's rows a span that takes tokens first + 1 .. first + count of `text`, and the
// states from row `source` on. Tokens before `start` are in shared pages, and where the span
// begins there, a shifted network gets token `start` too.
void drafter_add_text(Drafter *drafter, int request_slot, const int32_t *text, int start, int first,
                      int count, int source);
