// Arguments of the attention operations. Each writes only the rows of the spans that it serves.
#pragma once

#include "kernels/tensor.h"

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
// calls whose arguments differ only in query, output, lse, scale and cache entries.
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
} AttendLatentArgs;

// Merges into attend_latent's output and lse each live row's attention over a private tail: the
// `length` consecutive slots that end with the row's own.
typedef struct {
    AttendLatentArgs shared;
    int length;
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
