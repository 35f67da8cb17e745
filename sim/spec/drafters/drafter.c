#include "sim/spec/drafters/drafter.h"

#include "sim/spec/faults.h"

static const Drafter *const drafters[] = {
    [DRAFTER_MTP] = &mtp_drafter,
    [DRAFTER_NGRAM] = &ngram_drafter,
    [DRAFTER_DRAFT_MODEL] = &draft_model_drafter,
    [DRAFTER_RECORDED] = &recorded_drafter,
};

const char *drafter_name(int index) {
    return index < (int)COUNT_OF(drafters) ? drafters[index]->name : NULL;
}

const Drafter *drafter_for(const SpecOptions *spec) {
    return spec->draft_length > 0 ? drafters[spec->drafter] : NULL;
}

bool drafter_is_network(const Drafter *drafter) {
    return drafter && drafter->place != DRAFTS_ON_HOST;
}

void network_allocate(Network *network, Pool *pool, const Drafter *drafter, const Model *target,
                      const Model *draft_model, const BlockTable *table, ForwardSetup setup) {
    bool mtp = drafter->place == DRAFTS_IN_MTP_LAYER;
    const Model *model = mtp ? target : draft_model;
    *network = (Network){.drafter = drafter, .model = model};
    Forward *forward = &network->forward;
    forward_allocate(forward, pool, model, setup);
    forward_allocate_cache(forward, &network->cache, pool, table,
                           mtp ? model->config.full_layers : 0, mtp ? 1 : model->config.layers);
    if (mtp)
        network->joined = forward_new_view(forward, pool, setup.rows, 2 * model->config.hidden);
}

void network_prepare(Network *network, FaultSet faults) {
    forward_prepare(&network->forward);
    network->drafter->bind(network);
    faults_edit_network(faults, network);
}

void network_add_text(const Network *network, RowBuffer *buffer, int request_slot,
                      const int32_t *text, int first, int count, int source) {
    int shift = network->drafter->shift;
    rows_add_span(buffer, request_slot, PATH_PREFILL);
    for (int i = first == 0 ? -shift : 0; i < count; i++) {
        Row row =
            causal_row(network->cache.table, request_slot, text[first + i + 1], first + i + shift);
        if (i >= 0) row.source = source + i;
        rows_add(buffer, row);
    }
}
