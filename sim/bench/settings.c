#include "sim/bench/settings.h"

enum { MAX_HEAD_WIDTH = 1024, MAX_HIDDEN = 1 << 15 };

// clang-format off
static CHOICE_NAMES(scope_name, Scope, NAMED(SCOPE_KERNEL, "kernel") NAMED(SCOPE_BLOCK, "block"))
static CHOICE_NAMES(lengths_name, Lengths,
    NAMED(LENGTHS_UNIFORM, "uniform") NAMED(LENGTHS_RAGGED, "ragged"))
    // clang-format on

    static bool is_block(const void *fields) {
    return ((const BenchSettings *)fields)->cell.scope == SCOPE_BLOCK;
}

static bool is_mla(const void *fields) {
    return ((const BenchSettings *)fields)->cell.key_heads == 0;
}

static bool is_grouped(const void *fields) {
    return !is_mla(fields);
}

static bool is_mla_block(const void *fields) {
    return is_mla(fields) && is_block(fields);
}

static bool caches_latents(const void *fields) {
    return is_mla(fields) && ((const BenchSettings *)fields)->cell.attention != ATTENTION_MHA;
}

static bool is_sparse(const void *fields) {
    return caches_latents(fields) && ((const BenchSettings *)fields)->cell.indexer.top_k > 0;
}

static bool decodes_all_latents(const void *fields) {
    return caches_latents(fields) && !is_sparse(fields);
}

static bool runs_indexer(const void *fields) {
    return is_sparse(fields) && is_block(fields);
}

static bool draws_several_lists(const void *fields) {
    return is_sparse(fields) && !is_block(fields) &&
           ((const BenchSettings *)fields)->cell.q_len > 1;
}

static bool is_not_mha(const void *fields) {
    return is_grouped(fields) || caches_latents(fields);
}

static bool decodes_on_gpu(const void *fields) {
    return is_not_mha(fields) && ((const BenchSettings *)fields)->device != USE_CPU;
}

static const Applicability in_block = {"scope = block", is_block};
static const Applicability in_mla = {"MLA (num_key_value_heads = 0)", is_mla};
static const Applicability in_mla_block = {"MLA and scope = block", is_mla_block};
static const Applicability in_groups = {"num_key_value_heads above 0", is_grouped};
static const Applicability with_latents = {"attention = absorbed or merged", caches_latents};
static const Applicability in_dense = {"attention = absorbed or merged, and index_topk = 0",
                                       decodes_all_latents};
static const Applicability with_indexer = {"index_topk above 0 and scope = block", runs_indexer};
static const Applicability with_lists = {"index_topk above 0, scope = kernel and q_len above 1",
                                         draws_several_lists};
static const Applicability without_mha = {"any attention but mha", is_not_mha};
static const Applicability on_gpu = {"a GPU and any attention but mha", decodes_on_gpu};

// A stored run's keys leave out settings at their defaults, so a default must never change.
// clang-format off
#define ROW(row_name, member, row_type, default_value) \
    .name = (row_name), .offset = offsetof(BenchSettings, member), .type = SETTING_##row_type, \
    .default_text = (default_value)
#define CELL(row_name, member, row_type, default_value) \
    ROW(row_name, cell.member, row_type, default_value), .affects = AFFECTS_TIME

static const Setting rows[] = {
    {ROW("output", output, OUTPUT, "none"), .unset_word = "none",
     .help = "the store; results/<ini name> if not given"},
    {ROW("repeats", repeats, INT, "1"), .min = 1, .max = MAX_REPEATS,
     .help = "runs of each cell, interleaved, for intervals on latency"},
    {ROW("device", device, CHOICE, "auto"), .choice = device_choice_name, .costly = true,
     .help = "where to compute"},
    {ROW("dtype", dtype, CHOICE, "auto"), .choice = dtype_choice_name, .costly = true,
     .affects = AFFECTS_TIME, .help = "by default fp32 on the CPU and bf16 on a GPU"},
    {CELL("seed", seed, SEED, "0"), .max = MAX_SEED,
     .help = "keys the data, the order of pages and ragged lengths"},
    {CELL("scope", scope, CHOICE, "kernel"), .choice = scope_name,
     .help = "times the attention kernels, or the whole block with its projections"},

    {CELL("heads", shape.heads, INT, "16"), .min = 1, .max = MAX_CELL_HEADS,
     .help = "query heads on this GPU"},
    {CELL("num_key_value_heads", key_heads, INT, "0"), .max = MAX_CELL_HEADS,
     .help = "above 0, times grouped-query attention instead of MLA"},
    {CELL("head_dim", head_size, INT, "128"), .min = 2, .max = MAX_HEAD_WIDTH,
     .applies = &in_groups, .help = "the width of a query, key or value; even"},
    {CELL("q_len", q_len, INT, "1"), .min = 1, .max = MAX_QUERY_LENGTH,
     .help = "query tokens per request, one more than the draft length"},
    {CELL("batch_size", batch_size, INT, "16"), .min = 1, .max = MAX_BATCH_SIZE,
     .help = "requests in a call"},
    {CELL("context", context, INT, "1024"), .min = 1, .max = MAX_CELL_CONTEXT,
     .help = "cached tokens per request, its query tokens included"},
    {CELL("lengths", lengths, CHOICE, "uniform"), .choice = lengths_name,
     .help = "ragged contexts lie between q_len and twice context, with the same mean"},
    {CELL("ragged_queries", ragged_queries, SWITCH, "off"),
     .help = "requests after the first have from 1 to q_len query tokens"},

    {CELL("attention", attention, CHOICE, "absorbed"), .choice = attention_name, .applies = &in_mla,
     .help = "how W_UK and W_UV are applied; merged differs from absorbed only in scope = block"},
    {CELL("query_len", query_len, CHOICE, "varlen"), .choice = query_len_name,
     .applies = &in_dense, .help = "the query lengths that the decode kernel takes"},
    {CELL("planner", planner, CHOICE, "query_aware"), .choice = planner_name,
     .applies = &in_dense, .help = "how the decode kernel splits its work"},
    {CELL("decode_kernel", decode_kernel, CHOICE, "auto"), .choice = decode_kernel_name,
     .applies = &on_gpu, .help = "forces a decode kernel"},
    {CELL("cuda_graph", cuda_graph, SWITCH, "on"),
     .help = "replays the calls as a graph, so that the host's launches are not timed"},
    {CELL("cache_dtype", cache_dtype, CHOICE, "auto"), .choice = cache_dtype_name,
     .applies = &without_mha, .help = "the cache's format; auto is dtype"},
    {CELL("page_size", page_size, INT, "64"), .min = 1, .max = MAX_PAGE_SIZE,
     .help = "tokens in a page of the cache"},

    {CELL("kv_lora_rank", shape.latent, INT, "512"), .min = 1, .max = MAX_HEAD_WIDTH,
     .applies = &in_mla, .help = "the width of a cached latent"},
    {CELL("qk_rope_head_dim", shape.rope, INT, "64"), .min = 2, .max = MAX_HEAD_WIDTH,
     .applies = &in_mla, .help = "the rotated part of a query or key; even"},
    {CELL("qk_nope_head_dim", shape.nope, INT, "128"), .min = 1, .max = MAX_HEAD_WIDTH,
     .applies = &in_mla, .help = "the rest of an expanded key"},
    {CELL("v_head_dim", shape.value, INT, "128"), .min = 1, .max = MAX_HEAD_WIDTH,
     .applies = &in_mla, .help = "the width of an expanded value"},
    {CELL("hidden_size", hidden, INT, "7168"), .min = 1, .max = MAX_HIDDEN, .applies = &in_block,
     .help = "the width of the block's input and output"},
    {CELL("q_lora_rank", q_lora_rank, INT, "1536"), .max = MAX_HIDDEN, .applies = &in_mla_block,
     .help = "the width between the two query projections; 0 has only one"},

    {CELL("index_topk", indexer.top_k, INT, "0"), .max = MAX_CELL_CONTEXT, .applies = &with_latents,
     .help = "above 0, times sparse MLA: a row attends to so many tokens"},
    {CELL("list_overlap", list_overlap, REAL, "0"), .max = 1, .applies = &with_lists,
     .help = "the share of a row's tokens that all rows of its request choose"},
    {CELL("index_n_heads", indexer.heads, INT, "64"), .min = 1, .max = MAX_CELL_HEADS,
     .applies = &with_indexer, .help = "the indexer's query heads"},
    {CELL("index_head_dim", indexer.width, INT, "128"), .min = 1, .max = MAX_HEAD_WIDTH,
     .applies = &with_indexer, .help = "the width of the indexer's queries and keys"},
};
// clang-format on

const SettingTable bench_settings = {rows, COUNT_OF(rows), sizeof(BenchSettings)};
