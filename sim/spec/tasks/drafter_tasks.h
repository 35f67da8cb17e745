// The small steps of drafters that no kernel has, one element at a time.
#pragma once

#include "kernels/tensor.h"

#include <math.h>

typedef enum {
    DRAFTER_TASK_MAP_TOKENS,    // tokens[i] = source[tokens[i]]
    DRAFTER_TASK_FIND_TOKEN,    // tokens[i] = i where source[i] is `width`, and otherwise NO_ROW
    DRAFTER_TASK_SPREAD,        // column j of `input` goes to column source[j] of `output`
    DRAFTER_TASK_SCALE,         // output[i] *= constant
    DRAFTER_TASK_MASK,          // output[i] gets no probability where input[i] has none
    DRAFTER_TASK_SIGMOID,       // output[i] = sigmoid(input[i] + *bias)
    DRAFTER_TASK_CAUSAL_LENGTH, // tokens[i] = source[i], less the rows after i in its block of
                                // `width`
} DrafterTask;

typedef struct {
    DrafterTask task;
    int count;
    int width, output_width;
    float constant;
    const float *input, *bias;
    float *output;
    const int32_t *source;
    int32_t *tokens;
} DrafterTaskArgs;

#define MASKED_LOGIT (-1e30f) // finite, as every logit must be

HOST_AND_DEVICE void drafter_task_run(const DrafterTaskArgs *args, int i) {
    switch (args->task) {
    case DRAFTER_TASK_MAP_TOKENS: args->tokens[i] = args->source[args->tokens[i]]; break;
    case DRAFTER_TASK_FIND_TOKEN:
        args->tokens[i] = args->source[i] == args->width ? i : NO_ROW;
        break;
    case DRAFTER_TASK_SPREAD:
        args->output[(int64_t)(i / args->width) * args->output_width +
                     args->source[i % args->width]] = args->input[i];
        break;
    case DRAFTER_TASK_SCALE: args->output[i] *= args->constant; break;
    case DRAFTER_TASK_MASK:
        if (args->input[i] == 0) args->output[i] = MASKED_LOGIT;
        break;
    case DRAFTER_TASK_SIGMOID:
        args->output[i] = 1 / (1 + expf(-args->input[i] - *args->bias));
        break;
    case DRAFTER_TASK_CAUSAL_LENGTH:
        args->tokens[i] = max_int(args->source[i] - (args->width - 1 - i % args->width), 1);
        break;
    }
}
