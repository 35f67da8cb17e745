#include "sim/spec/drafters/block.h"

#include "sim/model/attention/attention.h"
#include "sim/spec/tasks/queue.h"

void block_close(Drafter *drafter) {
    BlockDrafter *block = (BlockDrafter *)drafter;
    free(block->layers);
    free(block->sight);
}

void block_place(Drafter *drafter, Loader *loader) {
    static const struct {
        const char *projection, *context_norm, *final_norm;
    } spellings[] = {{"fc.weight", "hidden_norm.weight", "norm.weight"},
                     {"context_proj.weight", "context_norm.weight", "final_norm.weight"}};
    BlockDrafter *block = (BlockDrafter *)drafter;
    const ModelConfig *config = loader->config;
    bool latent = config->attention->has_decode_path;
    draft_refuse_other_tensors(drafter, loader, &block->reader);
    tap_reader_place(&block->reader, drafter, loader, spellings[latent].projection);
    block->context_gain = place_gain(loader, "", spellings[latent].context_norm, config->hidden);
    for (int i = 0; i < config->layers; i++) {
        block->layers[i] =
            place_layer_at(loader, draft_layer_scope(loader, i).text, i, config->hidden);
        block->layers[i].window = block->sight[i].window;
    }
    block->final_gain = place_gain(loader, "", spellings[latent].final_norm, config->hidden);
    draft_tables_place(&block->tables, drafter, loader);
}

void block_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    BlockDrafter *block = (BlockDrafter *)drafter;
    const Model *model = drafter->setup.folder;
    network_allocate(drafter, pool, room, model, 0, model->config.layers);
    tap_reader_allocate(&block->reader, drafter, pool);
    block->causal_visible = POOL_NEW(pool, int32_t, room->shape.rows);
    block->mask_rows = POOL_NEW(pool, int32_t, room->shape.rows);
}

void block_prepare(Drafter *drafter) {
    BlockDrafter *block = (BlockDrafter *)drafter;
    Network *network = &drafter->network;
    const ModelConfig *config = &drafter->setup.folder->config;
    network_prepare(drafter, drafter->setup.folder, block->layers);
    network->drafting.fixed += weight_bytes(&block->tables.head.weight);
    network->observing = (Traffic){0};
    traffic_add_product(&network->observing, &block->reader.projection);
    for (int i = 0; i < config->layers; i++) {
        Weight entries = block->layers[i].shared.gate_up; // stored alike
        entries.rows = network->cache.layout.planes[0].width;
        traffic_add_product(&network->observing, &entries);
    }
}

// Every layer makes its cache entries from the same state. No attention or MLP runs.
void block_observe(const Drafter *drafter, Pass *pass, const TargetStates *target) {
    const BlockDrafter *block = (const BlockDrafter *)drafter;
    const Forward *forward = &drafter->network.forward;
    tap_reader_run(&block->reader, drafter, &pass->rows, target);
    network_normalize(forward, forward->update, forward->normed, block->context_gain,
                      pass->rows.count, forward->config->hidden);
    for (int i = 0; i < forward->config->layers; i++) {
        pass->cache = cache_layer(&drafter->network.cache, i);
        layer_write_cache(forward, &block->layers[i], pass, forward->normed);
    }
}

static void embed_block(const BlockDrafter *block, const Rows *rows) {
    const Forward *forward = &block->drafter.network.forward;
    forward_embed(forward, &block->tables.embedding, rows);
    if (!block->mask_embedding) return;
    queue_drafter_task(forward->device,
                       &(DrafterTaskArgs){.task = DRAFTER_TASK_FIND_TOKEN,
                                          .count = rows->count,
                                          .width = block->drafter.needs.block.mask_token,
                                          .source = rows->token,
                                          .tokens = block->mask_rows});
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = {(void *)block->mask_embedding, 0},
                                                  .output = forward->residual,
                                                  .to = block->mask_rows,
                                                  .rows = rows->count,
                                                  .width = forward->config->hidden});
}

// The rows come seeing their whole block, in the cache or as a private tail.
static void run_layers(const BlockDrafter *block, Pass *pass, int block_rows) {
    const Network *network = &block->drafter.network;
    const Forward *forward = &network->forward;
    int32_t *whole = pass->rows.visible, *causal = pass->tail.length ? whole : NULL;
    for (int i = 0; i < forward->config->layers; i++) {
        if (block->sight[i].causal && !causal) {
            causal = block->causal_visible;
            queue_drafter_task(forward->device,
                               &(DrafterTaskArgs){.task = DRAFTER_TASK_CAUSAL_LENGTH,
                                                  .count = pass->rows.count,
                                                  .width = block_rows,
                                                  .source = whole,
                                                  .tokens = causal});
        }
        pass->rows.visible = block->sight[i].causal ? causal : whole;
        pass->tail.kind = block->sight[i].causal ? TAIL_CAUSAL_BLOCK : TAIL_BLOCK;
        pass->cache = cache_layer(&network->cache, i);
        layer_forward(forward, &block->layers[i], pass);
    }
    forward_finish(forward, pass, block->final_gain);
}

void block_propose(const Drafter *drafter, Drafting *drafting) {
    const BlockDrafter *block = (const BlockDrafter *)drafter;
    const Forward *forward = &drafter->network.forward;
    const DraftHead *head = &block->tables.head;
    int count = drafting->count, lead = drafter->needs.block.lead_rows,
        rows = lead + drafting->length;
    Pass pass = drafting->block_pass(drafting);
    embed_block(block, &pass.rows);
    run_layers(block, &pass, rows);
    // Step after step, so that the head is read once and each step's logits are dense.
    for (int step = 0; step < drafting->length; step++) {
        View every_block = view_from(forward, forward->normed, lead + step, 0);
        every_block.stride *= rows;
        op_copy_rows(forward->device,
                     &(CopyRowsArgs){.input = every_block,
                                     .output = view_from(forward, forward->update, step * count, 0),
                                     .rows = count,
                                     .width = forward->config->hidden});
    }
    forward_logits(forward, &head->weight, forward->update, count * drafting->length,
                   drafting->logits);
    for (int step = 0; step < drafting->length; step++) {
        DraftLogits logits = {.values = drafting->logits + (size_t)step * count * head->weight.rows,
                              .rows = count,
                              .vocabulary = head->weight.rows,
                              .token_of = head->token_of};
        if (block->refine)
            block->refine(block, drafting, view_from(forward, forward->update, step * count, 0),
                          &logits);
        network_scale_logits(forward, head, &logits);
        drafting->pick(drafting, step + 1, &logits);
    }
}
