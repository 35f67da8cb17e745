// What prefill and rounds both work with.
#pragma once

#include "sim/spec/sampler.h"
#include "sim/spec/step.h"
#include "sim/spec/target.h"

// What crosses to the device before a step, and back after it.
typedef struct {
    int32_t target_experts;    // touched, summed over layers
    int32_t observing_experts; // the drafter's, likewise
    int32_t drafting_experts;
    int32_t live_requests; // fillers follow them
    int32_t verify_rows;   // of a mixed step, whose pass has more live rows
    RoundRequest requests[];
} Exchange;

static inline size_t exchange_bytes(int requests) {
    return sizeof(Exchange) + requests * sizeof(RoundRequest);
}

typedef struct {
    Device *device;
    Target target;
    Drafter *drafter; // NULL without speculation
    Sampler sampler;
    Exchange *exchange, *device_exchange;
    bool live;               // steps generate the text
    const ModelConfig *ends; // whose end tokens end it, or NULL
} Pipeline;

// The drafter takes in the target's last pass, through those rows of its own.
static inline void queue_observe(const Pipeline *pipeline, const Rows *rows) {
    const Drafter *drafter = pipeline->drafter;
    TargetStates states = target_states(&pipeline->target);
    Pass pass = {.rows = *rows, .experts_touched = &pipeline->device_exchange->observing_experts};
    drafter->type->observe(drafter, &pass, &states);
}
