#include "sim/spec/coupling.h"

#include "sim/spec/tasks/chance.h"

void couple_drafts(const Sampler *sampler, RoundRequest *request, const float *recorded_q) {
    const RoundChoices *choices = &sampler->choices;
    int count = min_int(request->drafted, request->remaining);
    float p[MAX_DRAFT_LENGTH];
    for (int i = 0; i < count; i++) {
        const float *row = choices->target + (int64_t)target_row(request, i) * choices->vocabulary;
        device_download(sampler->device, &p[i], row + request->text[i + 1], sizeof *p);
    }
    device_wait(sampler->device);
    for (int i = 0; i < count; i++) {
        int32_t recorded = request->text[i + 1];
        if (round_uniform(request, PURPOSE_ACCEPT, i) * p[i] < recorded_q[i]) {
            request->drafts[i] = recorded;
            continue;
        }
        // Which other token q would have drawn changes no count.
        if (request->drafts[i] == recorded) request->drafts[i] = recorded == 0;
        return;
    }
}
