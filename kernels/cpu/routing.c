#include "kernels/cpu/routing.h"

#include "kernels/cpu/vector.h"

#include <float.h>

// Marks the largest value as taken. Distinct calls give distinct indexes, even among NaN.
static int take_best(float *values, int count) {
    int best = 0;
    while (values[best] == -INFINITY && best + 1 < count) best++;
    for (int i = best + 1; i < count; i++) {
        if (values[i] > values[best]) best = i;
    }
    values[best] = -INFINITY;
    return best;
}

static float group_score(const float *merits, int size, GroupScore kind) {
    float best = -INFINITY, second = -INFINITY;
    for (int i = 0; i < size; i++) {
        second = fmaxf(second, fminf(best, merits[i]));
        best = fmaxf(best, merits[i]);
    }
    return kind == GROUP_BY_BEST_TWO && size > 1 ? best + second : best;
}

static void keep_best_groups(float *merits, const Routing *routing, float *group_scores) {
    int size = routing->experts / routing->groups;
    for (int group = 0; group < routing->groups; group++) {
        group_scores[group] = group_score(merits + group * size, size, routing->group_score);
    }
    for (int i = 0; i < routing->top_groups; i++) take_best(group_scores, routing->groups);
    for (int group = 0; group < routing->groups; group++) {
        if (group_scores[group] == -INFINITY) continue; // taken
        for (int i = 0; i < size; i++) merits[group * size + i] = -FLT_MAX;
    }
}

static void logits_to_scores(float *values, int count, RouterScore kind) {
    if (kind == SCORE_SIGMOID) {
        for (int i = 0; i < count; i++) values[i] = 1 / (1 + expf(-values[i]));
        return;
    }
    double sum = vector_exp(values, values, values[vector_argmax(values, count)], 1, count);
    vector_scale(values, values, 1 / sum, count);
}

void choose_experts(HostChoice *choices, float *logits, const float *bias, const Routing *routing,
                    float *workspace) {
    float *scores = logits, *merits = workspace;
    logits_to_scores(scores, routing->experts, routing->score);
    for (int i = 0; i < routing->experts; i++) merits[i] = scores[i] + (bias ? bias[i] : 0);
    if (routing->groups > 1 && routing->top_groups < routing->groups) {
        keep_best_groups(merits, routing, workspace + routing->experts);
    }
    float sum = 0;
    for (int i = 0; i < routing->top_k; i++) {
        choices[i].expert = take_best(merits, routing->experts);
        sum += scores[choices[i].expert];
    }
    float divisor = routing->normalize ? sum + 1e-20f : 1;
    for (int i = 0; i < routing->top_k; i++) {
        choices[i].weight = scores[choices[i].expert] / divisor * routing->scale;
    }
}
