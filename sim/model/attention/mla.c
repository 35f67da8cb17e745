#include "sim/model/attention/mla.h"

// The arguments that every step of the block shares.
typedef struct {
    const Forward *forward;
    const LayerWeights *weights;
    const Pass *pass;
    Device *device;
    MlaShape shape;
    int rows;
} Block;

void attention_allocate(Forward *forward, Pool *pool) {
    MlaShape shape = forward->config->shape;
    int rows = forward->setup.rows, decode_rows = forward->setup.decode_rows;
    int entry = shape.latent + shape.rope;
    forward->down = forward_new_view(forward, pool, rows, forward->config->q_lora_rank + entry);
    forward->query = forward_new_view(forward, pool, rows, shape.heads * (shape.nope + shape.rope));
    forward->head_outputs = forward_new_view(forward, pool, rows, shape.heads * shape.value);
    if (forward->attention == ATTENTION_MHA) {
        forward->expanded =
            forward_new_view(forward, pool, rows, shape.heads * (shape.nope + shape.value));
        return;
    }
    forward->latent_query = forward_new_view(forward, pool, decode_rows, shape.heads * entry);
    forward->latent_output =
        forward_new_view(forward, pool, decode_rows, shape.heads * shape.latent);
    forward->lse = POOL_NEW(pool, float, (size_t)decode_rows *shape.heads);
}

// Each head's part of a dense view, from `column` on.
static HeadView by_head(const Block *block, View view, int column) {
    return (HeadView){view_from(block->forward, view, 0, column).data, view.stride,
                      view.stride / block->shape.heads};
}

static View cache_entry(const Block *block) {
    return view_from(block->forward, block->forward->down, 0, block->forward->config->q_lora_rank);
}

static MatmulArgs product(const Block *block, const char *label, View input, Weight weight,
                          View output) {
    return (MatmulArgs){
        .label = label, .input = input, .output = output, .weight = weight, .rows = block->rows};
}

static void project(const Block *block, const char *label, View input, Weight weight, View output) {
    MatmulArgs args = product(block, label, input, weight, output);
    op_matmul(block->device, &args);
}

static void project_heads(const Block *block, const char *label, View input, Weight weight,
                          View output) {
    op_head_matmul(block->device, &(HeadMatmulArgs){.label = label,
                                                    .input = by_head(block, input, 0),
                                                    .output = by_head(block, output, 0),
                                                    .weight = weight,
                                                    .rows = block->rows,
                                                    .heads = block->shape.heads});
}

// Returns what the queries are projected from.
static View project_down(const Block *block) {
    const Forward *forward = block->forward;
    project(block, "qkv_a_proj", forward->normed, block->weights->down, forward->down);
    if (!forward->config->q_lora_rank) return forward->normed;
    op_norm(block->device, &(NormArgs){.input = forward->down,
                                       .output = forward->down,
                                       .gain = block->weights->query_gain,
                                       .epsilon = forward->config->latent_epsilon,
                                       .rows = block->rows,
                                       .width = forward->config->q_lora_rank});
    return forward->down;
}

static void rotate(const Block *block, HeadView query, HeadView rotated) {
    const Forward *forward = block->forward;
    bool caches_latents = forward->attention != ATTENTION_MHA;
    op_rope_and_cache(block->device,
                      &(RopeAndCacheArgs){
                          .entry = cache_entry(block),
                          .latent_gain = block->weights->latent_gain,
                          .epsilon = forward->config->latent_epsilon,
                          .query = query,
                          .rotated_query = rotated,
                          .rotations = forward->rotations,
                          .interleaved = forward->config->rope_interleaved,
                          .cache_entries = caches_latents ? block->pass->cache.entries : NULL,
                          .rows = block->pass->rows,
                          .shape = block->shape,
                      });
}

static void attend_heads(const Block *block) {
    const Forward *forward = block->forward;
    View entry = cache_entry(block);
    project(block, "kv_b_proj", entry, block->weights->kv_b, forward->expanded);
    op_cache_heads(block->device,
                   &(CacheHeadsArgs){.expanded = forward->expanded,
                                     .key_rope = view_from(forward, entry, 0, block->shape.latent),
                                     .cache_entries = block->pass->cache.entries,
                                     .rows = block->pass->rows,
                                     .shape = block->shape});
    op_attend_heads(block->device,
                    &(AttendHeadsArgs){.query = by_head(block, forward->query, 0),
                                       .output = by_head(block, forward->head_outputs, 0),
                                       .cache = block->pass->cache,
                                       .rows = block->pass->rows,
                                       .shape = block->shape,
                                       .scale = forward->softmax_scale});
}

static void attend_expanded(const Block *block) {
    const Forward *forward = block->forward;
    op_attend_expanded(block->device,
                       &(AttendExpandedArgs){.query = by_head(block, forward->query, 0),
                                             .output = by_head(block, forward->head_outputs, 0),
                                             .kv_b = block->weights->kv_b,
                                             .cache = block->pass->cache,
                                             .rows = block->pass->rows,
                                             .shape = block->shape,
                                             .scale = forward->softmax_scale});
}

static void attend_latent(const Block *block) {
    const Forward *forward = block->forward;
    const Pass *pass = block->pass;
    AttendLatentArgs args = {.query = forward->latent_query.data,
                             .output = forward->latent_output.data,
                             .lse = pass->tail_length ? forward->lse : NULL,
                             .cache = pass->cache,
                             .rows = pass->rows,
                             .shape = block->shape,
                             .scale = forward->softmax_scale,
                             .planner = forward->setup.planner,
                             .kernel = forward->setup.decode_kernel};
    if (!pass->started) op_plan_attention(block->device, &args);
    op_attend_latent(block->device, &args);
    if (pass->tail_length)
        op_attend_tail(block->device, &(AttendTailArgs){args, {.length = pass->tail_length}});
}

static void clear(const Block *block, View view) {
    op_copy_rows(block->device,
                 &(CopyRowsArgs){.output = view, .rows = block->rows, .width = (int)view.stride});
}

// Leaves rotated queries in `query` for the paths that expand, and in `latent_query` for the other.
static void make_queries(const Block *block, bool latent_path, bool full_path) {
    const Forward *forward = block->forward;
    bool merged = latent_path && forward->attention == ATTENTION_MERGED;
    View input = project_down(block);
    if (merged)
        project(block, "q_proj", input, block->weights->merged_query, forward->latent_query);
    if (full_path || !merged)
        project(block, "q_proj", input, block->weights->query, forward->query);
    HeadView rope = by_head(block, forward->query, block->shape.nope);
    if (!latent_path) {
        rotate(block, rope, rope);
        return;
    }
    if (!merged) {
        project_heads(block, "w_uk", forward->query, block->weights->w_uk, forward->latent_query);
    }
    HeadView latent_rope = by_head(block, forward->latent_query, block->shape.latent);
    if (!full_path) {
        rotate(block, merged ? latent_rope : rope, latent_rope);
        return;
    }
    rotate(block, rope, rope);
    op_copy_rows(block->device,
                 &(CopyRowsArgs){.input = {rope.data, rope.head_stride},
                                 .output = {latent_rope.data, latent_rope.head_stride},
                                 .rows = block->rows * block->shape.heads,
                                 .width = block->shape.rope});
}

void attention_forward(const Forward *forward, const LayerWeights *weights, const Pass *pass) {
    Block block = {forward,         weights, pass, forward->device, forward->config->shape,
                   pass->rows.count};
    bool mha = forward->attention == ATTENTION_MHA;
    bool latent_path = !mha && pass->rows.decode_query_length > 0;
    bool full_path = mha || pass->rows.prefill_query_length > 0;
    bool merged = latent_path && forward->attention == ATTENTION_MERGED;
    make_queries(&block, latent_path, full_path);
    if (merged && full_path) {
        // The two paths' outputs are added, so each must be zero in the other's rows.
        clear(&block, forward->latent_output);
        clear(&block, forward->head_outputs);
    }
    if (latent_path) attend_latent(&block);
    if (merged) {
        project(&block, "o_proj", forward->latent_output, weights->merged_output, forward->update);
        if (!full_path) return;
    } else if (latent_path) {
        project_heads(&block, "w_uv", forward->latent_output, weights->w_uv, forward->head_outputs);
    }
    if (full_path) (mha ? attend_heads : attend_expanded)(&block);
    MatmulArgs output =
        product(&block, "o_proj", forward->head_outputs, weights->output, forward->update);
    output.accumulate = merged;
    op_matmul(block.device, &output);
}
