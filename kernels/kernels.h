// The one header of both back ends.
#pragma once

#include "kernels/attention.h"
#include "kernels/device.h"
#include "kernels/for_each.h"
#include "kernels/layers.h"
#include "kernels/sampling.h"
#include "kernels/sparse.h"

BEGIN_C_LINKAGE

// Every operation, as op_NAME(device, &args). A call only queues work: it neither allocates nor
// waits, so a graph can capture it. All pointers in the arguments are device memory.
#define DEVICE_OPS(X)                                                                              \
    X(fill_random, FillRandomArgs)                                                                 \
    X(embed, EmbedArgs)                                                                            \
    X(norm, NormArgs)                                                                              \
    X(copy_rows, CopyRowsArgs)                                                                     \
    X(matmul, MatmulArgs)                                                                          \
    X(head_matmul, HeadMatmulArgs)                                                                 \
    X(feed_forward, FeedForwardArgs)                                                               \
    X(rope_and_cache, RopeAndCacheArgs)                                                            \
    X(cache_heads, CacheHeadsArgs)                                                                 \
    X(plan_attention, AttendLatentArgs)                                                            \
    X(attend_latent, AttendLatentArgs)                                                             \
    X(attend_tail, AttendTailArgs)                                                                 \
    X(attend_expanded, AttendExpandedArgs)                                                         \
    X(attend_heads, AttendHeadsArgs)                                                               \
    X(gqa_rope_and_cache, GqaRopeAndCacheArgs)                                                     \
    X(attend_gqa, AttendGqaArgs)                                                                   \
    X(index_rows, IndexRowsArgs)                                                                   \
    X(select_entries, SelectEntriesArgs)                                                           \
    X(attend_sparse, AttendSparseArgs)                                                             \
    X(argmax, ArgmaxArgs)                                                                          \
    X(distribution, DistributionArgs)                                                              \
    X(token_stats, TokenStatsArgs)                                                                 \
    X(draw, DrawArgs)                                                                              \
    X(check_finite, CheckFiniteArgs)                                                               \
    X(for_each, ForEachArgs)

#define DECLARE_OP(name, Args) void op_##name(Device *device, const Args *args);
DEVICE_OPS(DECLARE_OP)
#undef DECLARE_OP

END_C_LINKAGE
