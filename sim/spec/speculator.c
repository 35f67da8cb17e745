#include "sim/spec/speculator.h"

#include "sim/spec/faults.h"
#include "sim/spec/padding.h"
#include "sim/spec/rules.h"

size_t exchange_bytes(int requests) {
    return sizeof(Exchange) + requests * sizeof(RoundRequest);
}

static RoundRule rule_of(const SpeculatorSetup *setup) {
    return rule_for(&setup->spec, setup->live, drafter_is_network(drafter_for(&setup->spec)));
}

static void allocate_choices(Speculator *speculator, int requests, int rows) {
    const SpeculatorSetup *setup = &speculator->setup;
    Pool *pool = &speculator->pool;
    size_t vocabulary = setup->target->config.head_rows;
    bool sampled_drafts = rule_of(setup).sampled_drafts;
    size_t target_rows = setup->greedy && !sampled_drafts ? 0 : rows;
    size_t draft_rows = sampled_drafts ? requests * setup->spec.draft_length : 0;
    speculator->logits = POOL_NEW(pool, float, rows *vocabulary);
    speculator->round.choices = (RoundChoices){
        .sampling = POOL_NEW(pool, Sampling, rows),
        .judged = POOL_NEW(pool, int32_t, rows),
        .picked = POOL_NEW(pool, int32_t, rows),
        .confidence = POOL_NEW(pool, float, rows),
        .mass = POOL_NEW(pool, float, rows),
        .draws = POOL_NEW(pool, Draw, rows),
        .stats = POOL_NEW(pool, TokenStats, rows),
        .target = POOL_NEW(pool, float, target_rows *vocabulary),
        .draft = POOL_NEW(pool, float, draft_rows *vocabulary),
        .draft_stride = requests,
        .vocabulary = (int)vocabulary,
    };
    speculator->probes = (Probes){.sampling = STAGING_NEW(pool, Sampling, rows),
                                  .draws = STAGING_NEW(pool, Draw, rows),
                                  .tokens = STAGING_NEW(pool, int32_t, rows),
                                  .stats = STAGING_NEW(pool, TokenStats, rows)};
}

static void allocate_network(Speculator *speculator, ForwardSetup shape) {
    const SpeculatorSetup *setup = &speculator->setup;
    Pool *pool = &speculator->pool;
    int request_slots = setup->pages.request_slots;
    shape.rows += speculator->drafter->shift * request_slots;
    network_allocate(&speculator->network, pool, speculator->drafter, setup->target,
                     setup->draft_model, &speculator->table, shape);
    const Forward *forward = &speculator->network.forward;
    speculator->first_states =
        forward_new_view(forward, pool, request_slots, forward->config->hidden);
    speculator->prompt_states =
        forward_new_view(forward, pool, request_slots, forward->config->hidden);
    row_buffer_allocate(&speculator->drafter_rows, pool, shape.rows, shape.spans);
    if (!setup->keep_sites) return;
    speculator->round.sites = POOL_NEW(pool, DraftSite, shape.spans * MAX_DRAFT_LENGTH);
    speculator->sites = STAGING_NEW(pool, DraftSite, shape.spans * MAX_DRAFT_LENGTH);
}

// With no device, it only counts.
static void allocate_all(Speculator *speculator, const SpeculatorSetup *setup, Device *device) {
    *speculator = (Speculator){
        .setup = *setup,
        .device = device,
        .pool = {.device = device},
        .drafter = drafter_for(&setup->spec),
        .layout = {.query_len = setup->query_len,
                   .bucketed = setup->graphs,
                   .widest = setup->spec.draft_length + 1,
                   .context = setup->pages.pages_per_request * setup->pages.page_size}};
    Pool *pool = &speculator->pool;
    const ModelConfig *config = &setup->target->config;
    int requests = layout_requests(&speculator->layout, setup->pages.request_slots);
    int round_rows = requests * speculator->layout.widest;
    ForwardSetup shape = {.rows = max_int(round_rows, setup->prefill_chunk),
                          .spans = requests,
                          .decode_rows = round_rows,
                          .context = speculator->layout.context,
                          .planner = setup->planner,
                          .decode_kernel = setup->decode_kernel};
    Forward *forward = &speculator->forward;
    block_table_allocate(&speculator->table, pool, setup->pages);
    forward_allocate(forward, pool, setup->target, shape);
    forward_allocate_cache(forward, &speculator->cache, pool, &speculator->table, 0,
                           setup->drafter_only ? 0 : config->layers);
    speculator->last_states = forward_new_view(forward, pool, requests, config->hidden);
    row_buffer_allocate(&speculator->target_rows, pool, shape.rows, requests);
    speculator->exchange = pool_allocate_staging(pool, exchange_bytes(requests));
    speculator->device_exchange = pool_allocate(pool, exchange_bytes(requests));
    if (setup->drafter_only) {
        speculator->staged_states =
            pool_allocate_staging(pool, forward_state_bytes(forward, shape.rows));
    }
    allocate_choices(speculator, requests, round_rows);
    if (drafter_is_network(speculator->drafter)) allocate_network(speculator, shape);
}

SpeculatorBytes speculator_bytes(const SpeculatorSetup *setup) {
    SpeculatorSetup uncached = *setup;
    uncached.pages.pages = 0;
    Speculator sized;
    allocate_all(&sized, &uncached, NULL);
    size_t scratch = forward_scratch_bytes(&sized.forward);
    if (drafter_is_network(sized.drafter)) {
        size_t drafter_scratch = forward_scratch_bytes(&sized.network.forward);
        if (drafter_scratch > scratch) scratch = drafter_scratch;
    }
    return (SpeculatorBytes){sized.pool.bytes + scratch,
                             cache_token_bytes(&sized.cache) +
                                 cache_token_bytes(&sized.network.cache)};
}

static void prepare_network(Speculator *speculator) {
    Network *network = &speculator->network;
    network_prepare(network, speculator->setup.spec.faults);
    speculator->drafter_traffic =
        layers_traffic(network->model, network->layers, network->cache.layout.layers);
    if (network->drafter->place == DRAFTS_IN_MTP_LAYER) {
        speculator->drafter_traffic.fixed += weight_bytes(&network->model->mtp.eh_proj);
        speculator->drafter_traffic.flops_per_row += weight_flops(&network->model->mtp.eh_proj);
    }
    speculator->round.shift = network->drafter->shift;
    speculator->round.state_owner = row_buffer_destinations(&speculator->drafter_rows);
}

bool speculator_open(Speculator *speculator, const SpeculatorSetup *setup, Error *err) {
    const Model *target = setup->target;
    allocate_all(speculator, setup, target->device);
    if (!device_check(speculator->device, err)) return false;
    RoundArgs *round = &speculator->round;
    round->requests = speculator->device_exchange->requests;
    round->pages = block_table_view(&speculator->table);
    round->padding = padding_of(setup->spec.padding);
    round->rule = rule_of(setup);
    faults_spoil_round(setup->spec.faults, round);
    forward_prepare(&speculator->forward);
    if (!setup->drafter_only) {
        speculator->target_traffic = layers_traffic(target, target->layers, target->config.layers);
        speculator->target_traffic.fixed += weight_bytes(&target->head);
    }
    const Drafter *drafter = speculator->drafter;
    if (drafter_is_network(drafter)) {
        prepare_network(speculator);
    } else if (drafter) {
        DrafterSetup host = {&setup->spec, setup->traces, target->config.vocabulary};
        if (!drafter->open(&speculator->drafter_state, &host, err)) return false;
    }
    return device_check(speculator->device, err);
}

void speculator_close(Speculator *speculator) {
    if (!speculator->device) return;
    device_wait(speculator->device);
    if (speculator->drafter_state) speculator->drafter->close(speculator->drafter_state);
    graph_cache_free(&speculator->graphs, speculator->device);
    pool_release(&speculator->pool);
    device_release_scratch(speculator->device);
    *speculator = (Speculator){0};
}

void speculator_admit(Speculator *speculator, int request_slot, int pages) {
    block_table_upload(&speculator->table, speculator->device, request_slot, 1);
    // Faults make a drafter see slots that it never wrote. They must not hold another's entries.
    if (drafter_is_network(speculator->drafter)) {
        cache_clear(&speculator->network.cache, speculator->device, request_slot, pages);
    }
}

static void copy_state(Speculator *speculator, int request_slot, View from, View to) {
    if (!drafter_is_network(speculator->drafter)) return;
    const Forward *forward = &speculator->network.forward;
    op_copy_rows(speculator->device,
                 &(CopyRowsArgs){.input = view_from(forward, from, request_slot, 0),
                                 .output = view_from(forward, to, request_slot, 0),
                                 .rows = 1,
                                 .width = forward->config->hidden});
    device_wait(speculator->device);
}

void speculator_mark(Speculator *speculator, Sequence *sequence) {
    copy_state(speculator, sequence->request_slot, speculator->first_states,
               speculator->prompt_states);
    sequence->prompt_site = sequence->first_site;
    sequence->marked = true;
}

// Rounds write only past the prompt, so both caches still hold it.
void speculator_rewind(Speculator *speculator, Sequence *sequence) {
    copy_state(speculator, sequence->request_slot, speculator->prompt_states,
               speculator->first_states);
    sequence->first_site = sequence->prompt_site;
    sequence_go_back(sequence);
}
