// Arguments of the attention operations. Each writes only the rows of the spans that it serves.
#pragma once

#include "kernels/weight.h"

// Normalises each row's latent and rotates its key, both in place; rotates its queries into
// `rotated_query`, which may be `query`; and copies latent and key to the row's slot.
typedef struct {
    View entry; // [latent | rope]
    const float *latent_gain;
    float epsilon;
    HeadView query, rotated_query; // the rope part of each head
    const float *rotations;        // [positions, rope / 2, (cos, sin)]
    bool interleaved;              // pairs are (2i, 2i + 1), not (i, i + rope / 2)
    void *cache_entries;           // [slots, latent + rope]; NULL caches nothing
    EntryFormat cache_format;
    Rows rows;
    MlaShape shape;
} RopeAndCacheArgs;

// With MLA off, a slot holds [heads, (key nope | key rope | value)].
typedef struct {
    View expanded; // [heads, (nope | value)], from kv_b_proj
    View key_rope; // [rope], shared by the heads
    void *cache_entries;
    Rows rows;
    MlaShape shape;
} CacheHeadsArgs;

typedef enum {
    PLANNER_QUERY_AWARE,
    PLANNER_STALE, // splits the work as if every request had one query token (vLLM PR 27368)
} Planner;

typedef enum {
    DECODE_KERNEL_AUTO,    // the fastest that the card, type and shape allow
    DECODE_KERNEL_AMPERE,  // the tensor-core kernel of Ampere and Ada, on Hopper too
    DECODE_KERNEL_GENERAL, // any type and shape, without tensor cores
} DecodeKernel;

// The decode path: multi-query attention over the cached latents, for PATH_DECODE spans of at most
// MAX_QUERY_LENGTH rows. plan_attention splits the work, on the device, for all later attend_latent
// calls whose arguments differ only in query, output, lse, scale, cache entries and next_weights.
typedef struct {
    const void *query; // [rows, heads, latent + rope], dense
    void *output;      // [rows, heads, latent], dense
    float *lse;        // optional [rows, heads]: ln of the sum of exp(scale * score)
    PagedCache cache;
    Rows rows;
    MlaShape shape;
    float scale;
    Planner planner;
    DecodeKernel kernel;
    // Optional: W_UV and the output projection, which a GPU may prefetch. Its planner then leaves
    // room for that.
    Weight next_weights[2];
} AttendLatentArgs;

typedef enum {
    TAIL_CHAIN,        // the row's own slot is the last of them
    TAIL_BLOCK,        // the row's own is number row % length, and it sees them all
    TAIL_CAUSAL_BLOCK, // likewise, but it sees none after its own
} TailKind;

// A scan's rows share a prefix, and each also sees a private tail of `length` consecutive slots.
// A row with NO_SLOT has no tail.
typedef struct {
    int length; // 0: none
    TailKind kind;
} Tail;

typedef struct {
    int first, end;
} KeyRange;

// Of the entries in `range`, those less than `window` from `own`. A window of 0 hides nothing.
HOST_AND_DEVICE KeyRange within_window(KeyRange range, int own, int window) {
    if (window == 0) return range;
    if (own - range.first >= window) range.first = own - window + 1;
    if (range.end - own > window) range.end = own + window;
    return range;
}

HOST_AND_DEVICE KeyRange tail_slots(Tail tail, int row, int own_slot, int window) {
    KeyRange slots = {0, 0};
    if (tail.length == 0 || own_slot == NO_SLOT) return slots;
    slots.first = own_slot - (tail.kind == TAIL_CHAIN ? tail.length - 1 : row % tail.length);
    slots.end = tail.kind == TAIL_BLOCK ? slots.first + tail.length : own_slot + 1;
    return within_window(slots, own_slot, window);
}

// Merges each live row's attention over its tail into attend_latent's output and lse.
typedef struct {
    AttendLatentArgs shared;
    Tail tail;
} AttendTailArgs;

// The prefill path, for PATH_PREFILL spans: expands each span's whole context through kv_b_proj
// and runs full attention, as vLLM does.
typedef struct {
    HeadView query;  // [nope | rope]
    HeadView output; // [value]
    Weight kv_b;     // [heads * (nope + value), latent], never FP8
    PagedCache cache;
    Rows rows;
    MlaShape shape;
    float scale;
    DecodeKernel kernel;
} AttendExpandedArgs;

// Attention over the keys and values that cache_heads wrote, for the spans of both paths.
typedef struct {
    HeadView query;  // [nope | rope]
    HeadView output; // [value]
    PagedCache cache;
    Rows rows;
    MlaShape shape;
    float scale;
    DecodeKernel kernel;
} AttendHeadsArgs;

// Adds the biases, normalises each head of queries and keys, and rotates them. Queries change in
// place; keys and values go to the row's slot, which holds [key_heads, (key | value)].
typedef struct {
    View query;                               // optional [heads, head_size]
    View key_value;                           // [(keys | values), key_heads, head_size]
    const float *query_bias, *key_value_bias; // optional, laid out as a row of those
    const float *query_gain, *key_gain;       // optional [head_size]
    float epsilon;
    const float *rotations; // [positions, head_size / 2, (cos, sin)]
    bool interleaved;       // pairs are (2i, 2i + 1), not (i, i + head_size / 2)
    void *cache_entries;
    EntryFormat cache_format;
    Rows rows;
    GqaShape shape;
} GqaRopeAndCacheArgs;

// Grouped-query attention for the spans of both paths. It needs no plan.
typedef struct {
    View query, output; // [heads, head_size]
    PagedCache cache;
    Rows rows;
    GqaShape shape;
    float scale;
    int window; // if not 0, a row sees only entries less than this far from its position
    Tail tail;
    DecodeKernel kernel;
} AttendGqaArgs;

// The entries of its request slot that a row sees; a window may leave none.
HOST_AND_DEVICE KeyRange visible_entries(const Rows *rows, int row, int window) {
    KeyRange all = {0, rows->visible[row]};
    return window ? within_window(all, rows->position[row], window) : all;
}
