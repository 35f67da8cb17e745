// An attend_latent call on random queries, and its results in float64.
#pragma once

#include "tests/support/paged.h"

typedef struct {
    PagedBatch batch;
    Array query, output, lse;
    AttendLatentArgs args;
} LatentCall;

// `sharpness` is the deviation of the scores. Also reserves the scratch memory.
LatentCall latent_call(Rig *rig, PagedBatch batch, MlaShape shape, float sharpness);
// For entries that end in `rope` values. CACHE_FP8's scale is no power of two.
EntryFormat latent_format(CacheEncoding encoding, int rope);
// Fills the host values of `output` and `lse`. Each row also sees a tail of `tail` slots.
void latent_reference(LatentCall *call, int tail);
