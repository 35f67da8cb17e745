#include "sim/model/attention/mla_forward.h"

#include "sim/model/attention/indexer.h"

// The arguments that every step of the block shares.
typedef struct {
    const Forward *forward;
    const MlaConfig *config;
    const MlaWeights *weights;
    const MlaBuffers *buffers;
    const Pass *pass;
    Device *device;
    AttentionKind kind;
    MlaShape shape;
    PagedCache cache;
    Rows rows;
} Block;

void mla_allocate(Forward *forward, Pool *pool) {
    const MlaConfig *config = &forward->config->mla;
    MlaBuffers *buffers = &forward->mla;
    MlaShape shape = config->shape;
    int rows = forward->setup.rows;
    int decode_rows = config->indexer.top_k ? rows : forward->setup.decode_rows;
    int entry = shape.latent + shape.rope;
    buffers->down = forward_new_view(forward, pool, rows, config->q_lora_rank + entry);
    buffers->query = forward_new_view(forward, pool, rows, shape.heads * (shape.nope + shape.rope));
    buffers->head_outputs = forward_new_view(forward, pool, rows, shape.heads * shape.value);
    if (forward->config->options.attention == ATTENTION_MHA) {
        buffers->expanded =
            forward_new_view(forward, pool, rows, shape.heads * (shape.nope + shape.value));
        return;
    }
    buffers->latent_query = forward_new_view(forward, pool, decode_rows, shape.heads * entry);
    buffers->latent_output =
        forward_new_view(forward, pool, decode_rows, shape.heads * shape.latent);
    buffers->lse = POOL_NEW(pool, float, (size_t)decode_rows *shape.heads);
    indexer_allocate(forward, pool);
}

static Block block_of(const Forward *forward, const LayerWeights *layer, const Pass *pass) {
    return (Block){.forward = forward,
                   .config = &forward->config->mla,
                   .weights = &layer->mla,
                   .buffers = &forward->mla,
                   .pass = pass,
                   .device = forward->device,
                   .kind = forward->config->options.attention,
                   .shape = forward->config->mla.shape,
                   .cache = scaled_cache(pass, layer),
                   .rows = pass->rows};
}

// Sparse attention reads latents for the spans of both paths.
static bool is_sparse(const Block *block) {
    return block->config->indexer.top_k > 0;
}

// The same block for the rows that attend to latents.
static Block decode_part(const Block *block) {
    Block part = *block;
    if (block->pass->decode_rows && !is_sparse(block)) part.rows.count = block->pass->decode_rows;
    return part;
}

// Each head's part of a dense view, from `column` on.
static HeadView by_head(const Block *block, View view, int column) {
    return (HeadView){view_from(block->forward, view, 0, column).data, view.stride,
                      view.stride / block->shape.heads};
}

static View cache_entry(const Block *block) {
    return view_from(block->forward, block->buffers->down, 0, block->config->q_lora_rank);
}

static MatmulArgs product(const Block *block, const char *label, View input, Weight weight,
                          View output) {
    return (MatmulArgs){.label = label,
                        .input = input,
                        .output = output,
                        .weight = weight,
                        .rows = block->rows.count};
}

static void project(const Block *block, const char *label, View input, Weight weight, View output) {
    MatmulArgs args = product(block, label, input, weight, output);
    op_matmul(block->device, &args);
}

static HeadMatmulArgs head_product(const Block *block, const char *label, View input, Weight weight,
                                   View output) {
    return (HeadMatmulArgs){.label = label,
                            .input = by_head(block, input, 0),
                            .output = by_head(block, output, 0),
                            .weight = weight,
                            .rows = block->rows.count,
                            .heads = block->shape.heads};
}

// Returns what the queries are projected from.
static View project_down(const Block *block, View input) {
    View down = block->buffers->down;
    project(block, "qkv_a_proj", input, block->weights->down, down);
    if (!block->config->q_lora_rank) return input;
    NormArgs norm = {.input = down,
                     .output = down,
                     .gain = block->weights->query_gain,
                     .epsilon = block->config->latent_epsilon,
                     .rows = block->rows.count,
                     .width = block->config->q_lora_rank};
    norm = forward_norm(block->forward, norm);
    op_norm(block->device, &norm);
    return down;
}

static RopeAndCacheArgs rope_args(const Block *block, HeadView query, HeadView rotated) {
    return (RopeAndCacheArgs){
        .entry = cache_entry(block),
        .latent_gain = block->weights->latent_gain,
        .epsilon = block->config->latent_epsilon,
        .query = query,
        .rotated_query = rotated,
        .rotations = block->forward->rotations,
        .interleaved = block->forward->config->rope.interleaved,
        .cache_entries = block->kind == ATTENTION_MHA ? NULL : block->cache.entries,
        .cache_format = block->cache.format,
        .rows = block->rows,
        .shape = block->shape,
    };
}

// Also fills the cache. There may be no queries.
static void rotate(const Block *block, HeadView query, HeadView rotated) {
    const Forward *forward = block->forward;
    View entry = cache_entry(block);
    RopeAndCacheArgs args = rope_args(block, query, rotated);
    op_rope_and_cache(block->device, &args);
    if (block->kind != ATTENTION_MHA) return;
    project(block, "kv_b_proj", entry, block->weights->kv_b, block->buffers->expanded);
    op_cache_heads(block->device,
                   &(CacheHeadsArgs){.expanded = block->buffers->expanded,
                                     .key_rope = view_from(forward, entry, 0, block->shape.latent),
                                     .cache_entries = block->cache.entries,
                                     .rows = block->rows,
                                     .shape = block->shape});
}

static void attend_heads(const Block *block) {
    op_attend_heads(block->device,
                    &(AttendHeadsArgs){.query = by_head(block, block->buffers->query, 0),
                                       .output = by_head(block, block->buffers->head_outputs, 0),
                                       .cache = block->cache,
                                       .rows = block->rows,
                                       .shape = block->shape,
                                       .scale = block->forward->softmax_scale});
}

static void attend_expanded(const Block *block) {
    op_attend_expanded(block->device, &(AttendExpandedArgs){
                                          .query = by_head(block, block->buffers->query, 0),
                                          .output = by_head(block, block->buffers->head_outputs, 0),
                                          .kv_b = block->weights->kv_b,
                                          .cache = block->cache,
                                          .rows = block->rows,
                                          .shape = block->shape,
                                          .scale = block->forward->softmax_scale});
}

void mla_name_next_weights(AttendLatentArgs *args, const MlaWeights *weights, AttentionKind kind) {
    bool merged = kind == ATTENTION_MERGED;
    if (!merged) args->next_weights[0] = weights->w_uv;
    args->next_weights[1] = merged ? weights->merged_output : weights->output;
}

static void attend_latent(const Block *block) {
    const Forward *forward = block->forward;
    const Pass *pass = block->pass;
    AttendLatentArgs args = {.query = block->buffers->latent_query.data,
                             .output = block->buffers->latent_output.data,
                             .lse = pass->tail.length ? block->buffers->lse : NULL,
                             .cache = block->cache,
                             .rows = block->rows,
                             .shape = block->shape,
                             .scale = forward->softmax_scale,
                             .planner = forward->setup.planner,
                             .kernel = forward->setup.decode_kernel};
    mla_name_next_weights(&args, block->weights, block->kind);
    if (!pass->started) op_plan_attention(block->device, &args);
    op_attend_latent(block->device, &args);
    if (pass->tail.length) op_attend_tail(block->device, &(AttendTailArgs){args, pass->tail});
}

static void attend_sparse(const Block *block) {
    op_attend_sparse(block->device,
                     &(AttendSparseArgs){.query = block->buffers->latent_query.data,
                                         .output = block->buffers->latent_output.data,
                                         .cache = block->cache,
                                         .lists = indexer_lists(block->forward),
                                         .rows = block->rows,
                                         .shape = block->shape,
                                         .scale = block->forward->softmax_scale,
                                         .kernel = block->forward->setup.decode_kernel});
}

static void clear(const Block *block, View view) {
    op_copy_rows(
        block->device,
        &(CopyRowsArgs){.output = view, .rows = block->rows.count, .width = (int)view.stride});
}

// Leaves rotated queries in `query` for the paths that expand, and in `latent_query` for the other.
static void make_queries(const Block *block, View input, bool latent_path, bool full_path) {
    const MlaBuffers *buffers = block->buffers;
    Block decode = decode_part(block);
    bool merged = latent_path && block->kind == ATTENTION_MERGED;
    if (merged)
        project(&decode, "q_proj", input, block->weights->merged_query, buffers->latent_query);
    if (full_path || !merged)
        project(block, "q_proj", input, block->weights->query, buffers->query);
    HeadView rope = by_head(block, buffers->query, block->shape.nope);
    if (!latent_path) {
        rotate(block, rope, rope);
        return;
    }
    HeadView latent_rope = by_head(block, buffers->latent_query, block->shape.latent);
    if (!merged) {
        HeadMatmulArgs absorb = head_product(&decode, "w_uk", buffers->query, block->weights->w_uk,
                                             buffers->latent_query);
        if (!full_path) absorb.rope = rope_args(&decode, rope, latent_rope);
        op_head_matmul(block->device, &absorb);
    } else if (!full_path) {
        rotate(&decode, latent_rope, latent_rope);
    }
    if (!full_path) return;
    rotate(block, rope, rope);
    op_copy_rows(block->device,
                 &(CopyRowsArgs){.input = {rope.data, rope.head_stride},
                                 .output = {latent_rope.data, latent_rope.head_stride},
                                 .rows = decode.rows.count * block->shape.heads,
                                 .width = block->shape.rope});
}

void mla_run(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input) {
    Block block = block_of(forward, layer, pass), decode = decode_part(&block);
    const MlaWeights *weights = block.weights;
    const MlaBuffers *buffers = block.buffers;
    bool mha = block.kind == ATTENTION_MHA, sparse = is_sparse(&block);
    bool latent_path = sparse || (!mha && pass->rows.decode_query_length > 0);
    bool full_path = mha || (!sparse && pass->rows.prefill_query_length > 0);
    bool merged = latent_path && block.kind == ATTENTION_MERGED;
    View query_input = project_down(&block, input);
    indexer_run(forward, layer, pass, input, query_input);
    make_queries(&block, query_input, latent_path, full_path);
    if (merged && full_path) {
        // The two paths' outputs are added, so each must be zero in the other's rows.
        clear(&decode, buffers->latent_output);
        clear(&decode, buffers->head_outputs);
    }
    if (latent_path) (sparse ? attend_sparse : attend_latent)(&decode);
    if (latent_path && !merged) {
        HeadMatmulArgs values = head_product(&decode, "w_uv", buffers->latent_output, weights->w_uv,
                                             buffers->head_outputs);
        op_head_matmul(block.device, &values);
    }
    if (full_path) (mha ? attend_heads : attend_expanded)(&block);
    if (full_path || !merged) {
        project(&block, "o_proj", buffers->head_outputs, weights->output, forward->update);
    }
    if (!merged) return;
    MatmulArgs output =
        product(&decode, "o_proj", buffers->latent_output, weights->merged_output, forward->update);
    output.accumulate = full_path;
    op_matmul(block.device, &output);
}

void mla_write_cache(const Forward *forward, const LayerWeights *layer, const Pass *pass,
                     View input) {
    Block block = block_of(forward, layer, pass);
    Weight kv_a = weight_after(&layer->mla.down, block.config->q_lora_rank);
    project(&block, "kv_a_proj", input, kv_a, cache_entry(&block));
    rotate(&block, (HeadView){0}, (HeadView){0});
    indexer_run(forward, layer, pass, input, (View){0});
}
