#include "sim/bench/cell.h"

#include "sim/model/attention/attention.h"

#include <math.h>

ModelConfig cell_config(const Cell *cell) {
    bool block = cell->scope == SCOPE_BLOCK;
    ModelConfig config = {.options = {.cache_dtype = cell->cache_dtype},
                          .hidden = block ? cell->hidden : 0,
                          .heads = cell->shape.heads,
                          .rope = {.theta = 10000, .factor = 1, .ramp_start = -1, .amplitude = 1}};
    if (cell->key_heads) {
        config.attention = &gqa_attention;
        config.gqa.shape = (GqaShape){cell->shape.heads, cell->key_heads, cell->head_size};
        config.rope.width = cell->head_size;
        config.softmax_scale = 1 / sqrtf((float)cell->head_size);
        return config;
    }
    config.options.attention = cell->attention;
    config.attention = &mla_attention;
    config.mla.shape = cell->shape;
    config.mla.indexer = cell->indexer;
    config.has_indexer[0] = block && cell->indexer.top_k;
    config.mla.q_lora_rank = block ? cell->q_lora_rank : 0;
    config.mla.latent_epsilon = 1e-6f;
    config.rope.width = cell->shape.rope;
    config.rope.interleaved = true;
    config.softmax_scale = 1 / sqrtf((float)(cell->shape.nope + cell->shape.rope));
    return config;
}
