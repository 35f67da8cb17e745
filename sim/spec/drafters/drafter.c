#include "sim/spec/drafters/drafter.h"

#include "base/memory.h"

static const DrafterType *const types[] = {
#define DRAFTER(NAME, name) &name##_drafter,
#include "sim/spec/drafters/drafters.def"
#undef DRAFTER
};

const char *drafter_name(int index) {
    return index < DRAFTER_KINDS ? types[index]->name : NULL;
}

const DrafterType *drafter_type(const SpecOptions *spec) {
    return spec->draft_length > 0 ? types[spec->drafter] : NULL;
}

bool drafter_has(const SpecOptions *spec, unsigned traits) {
    return spec->draft_length > 0 && (types[spec->drafter]->traits & traits) == traits;
}

const char *drafter_conflict(const SpecOptions *spec) {
    const DrafterType *type = drafter_type(spec);
    return type && type->conflict ? type->conflict(spec) : NULL;
}

// With no pool, it only checks and measures.
static bool place_weights(Drafter *drafter, Pool *pool, Error *err) {
    if (!drafter->type->place) return true;
    Loader loader = model_loader(drafter->setup.folder, pool);
    drafter->type->place(drafter, &loader);
    drafter->needs.weight_bytes = loader.bytes;
    return loader_finish(&loader, err);
}

bool drafter_open(Drafter **result, const DrafterSetup *setup, Error *err) {
    *result = NULL;
    const DrafterType *type = drafter_type(setup->spec);
    if (!type) return true;
    if (type->traits & TRAIT_FOLDER && !setup->folder) {
        return error_input(err, "drafter = %s needs the setting draft_model = FOLDER", type->name);
    }
    Drafter *drafter = allocate(1, type->size);
    *drafter = (Drafter){.type = type, .setup = *setup};
    if ((type->open && !type->open(drafter, err)) || !place_weights(drafter, NULL, err)) {
        drafter_close(drafter);
        return false;
    }
    *result = drafter;
    return true;
}

void drafter_close(Drafter *drafter) {
    if (drafter && drafter->type->close) drafter->type->close(drafter);
    free(drafter);
}

bool drafter_is_network(const Drafter *drafter) {
    return drafter && drafter->type->traits & TRAIT_NETWORK;
}

void drafter_put_facts(const Drafter *drafter, struct json_t *facts) {
    if (drafter && drafter->type->put_facts) drafter->type->put_facts(drafter, facts);
}

void drafter_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    if (drafter_is_network(drafter)) drafter->type->allocate(drafter, pool, room);
}

bool drafter_prepare(Drafter *drafter, Pool *pool, Error *err) {
    if (!drafter_is_network(drafter)) return true;
    if (!place_weights(drafter, pool, err)) return false;
    drafter->type->prepare(drafter);
    return true;
}

DrafterNeeds drafter_needs(const Drafter *drafter) {
    return drafter ? drafter->needs : (DrafterNeeds){0};
}

size_t drafter_scratch_bytes(const Drafter *drafter) {
    return drafter_is_network(drafter) ? forward_scratch_bytes(&drafter->network.forward) : 0;
}

static void copy_kept(const Network *network, int from, int to) {
    if (!network->kept.data) return;
    const Forward *forward = &network->forward;
    op_copy_rows(forward->device,
                 &(CopyRowsArgs){.input = view_from(forward, network->kept, from, 0),
                                 .output = view_from(forward, network->kept, to, 0),
                                 .rows = 1,
                                 .width = (int)network->kept.stride});
}

void drafter_save_state(const Drafter *drafter, int proposal) {
    if (drafter) copy_kept(&drafter->network, proposal, drafter->network.proposals + proposal);
}

void drafter_restore_state(const Drafter *drafter, int proposal) {
    if (drafter) copy_kept(&drafter->network, drafter->network.proposals + proposal, proposal);
}

void drafter_add_text(Drafter *drafter, int request_slot, const int32_t *text, int start, int first,
                      int count, int source) {
    Network *network = &drafter->network;
    int shift = drafter->needs.shift;
    rows_add_span(&network->rows, request_slot, PATH_PREFILL);
    for (int i = first == start ? -shift : 0; i < count; i++) {
        Row row =
            causal_row(network->cache.table, request_slot, text[first + i + 1], first + i + shift);
        if (i >= 0) row.source = source + i;
        rows_add(&network->rows, row);
    }
}
