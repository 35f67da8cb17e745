// A second checkpoint with the same vocabulary. It takes no state from the target.
#include "sim/spec/drafters/network.h"

static bool open_second(Drafter *drafter, Error *err) {
    const Model *folder = drafter->setup.folder;
    const ModelConfig *target = &drafter->setup.target->config, *second = &folder->config;
    drafter->needs.shift = 1;
    if (second->vocabulary == target->vocabulary && second->head_rows == target->head_rows)
        return true;
    return error_input(err, "%s: the draft model has a vocabulary of %d, and the target of %d",
                       folder->path, second->vocabulary, target->vocabulary);
}

static void allocate_second(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    const Model *model = drafter->setup.folder;
    stepwise_allocate(drafter, pool, room, model, 0, model->config.layers);
}

static void run(const Stepwise *stepwise, Pass *pass, View states) {
    (void)states;
    const Network *network = &stepwise->drafter.network;
    stack_forward(&network->forward, stepwise->drafter.setup.folder, &network->cache, pass);
}

static void prepare_second(Drafter *drafter) {
    Stepwise *stepwise = (Stepwise *)drafter;
    const Model *model = drafter->setup.folder;
    stepwise->forward = run;
    stepwise->final_gain = model->final_gain;
    stepwise->head.weight = model->head;
    stepwise_prepare(stepwise, model, model->layers);
}

static void observe(const Drafter *drafter, Pass *pass, const TargetStates *target) {
    (void)target;
    stepwise_observe((const Stepwise *)drafter, pass, (View){0});
}

const DrafterType draft_model_drafter = {.name = "draft_model",
                                         .traits = TRAIT_NETWORK | TRAIT_FOLDER | TRAIT_STEPWISE,
                                         .folder_parts = MODEL_ENDS | MODEL_LAYERS,
                                         .size = sizeof(Stepwise),

                                         .open = open_second,
                                         .allocate = allocate_second,
                                         .prepare = prepare_second,
                                         .observe = observe,
                                         .propose = stepwise_propose};
