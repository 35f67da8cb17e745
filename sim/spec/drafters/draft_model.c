// A second checkpoint with the same vocabulary. It takes no state from the target.
#include "sim/spec/drafters/drafter.h"

static void bind(Network *network) {
    const Model *model = network->model;
    network->layers = model->layers;
    network->embedding = &model->embedding;
    network->head = &model->head;
    network->final_gain = model->final_gain;
}

static void run(const Network *network, Pass *pass, View states) {
    (void)states;
    stack_forward(&network->forward, network->model, &network->cache, pass);
}

const Drafter draft_model_drafter = {.name = "draft_model",
                                     .place = DRAFTS_IN_SECOND_MODEL,
                                     .shift = 1,
                                     .bind = bind,
                                     .forward = run};
