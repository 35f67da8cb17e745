// Files of recorded drafts. What opens must give drafts and odds within bounds at every position.
#include "base/json.h"
#include "sim/spec/drafters/drafter.h"
#include "tests/fuzz/input.h"

static void check_position(const Drafter *drafter, const History *history) {
    int32_t drafts[MAX_DRAFT_LENGTH];
    int count = drafter->type->look_up(drafter, history, MAX_DRAFT_LENGTH, drafts);
    for (int i = 0; i < count; i++) {
        HostOdds odds = drafter->type->odds(drafter, history);
        if (drafts[i] < 0 || (drafter->needs.has_confidence && !(odds.confidence[i] <= 1)) ||
            (drafter->needs.has_recorded_q && !(odds.recorded_q[i] <= 1)))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int32_t tokens[] = {1, 2, 3, 4, 5};
    Trace items[] = {{.id = "a", .tokens = tokens, .prompt_length = 1, .length = 5},
                     {.id = "b", .tokens = tokens, .prompt_length = 3, .length = 5}};
    TraceSet traces = {.items = items, .count = COUNT_OF(items)};
    SpecOptions spec = {
        .draft_length = 3, .drafter = DRAFTER_RECORDED, .drafts = fuzz_file(data, size)};
    Drafter *drafter;
    Error err;
    if (!drafter_open(&drafter, &(DrafterSetup){.spec = &spec, .traces = &traces}, &err)) return 0;
    for (int i = 0; i < (int)traces.count; i++) {
        for (int n = items[i].prompt_length; n < items[i].length; n++)
            check_position(drafter, &(History){i, tokens, items[i].prompt_length, n});
    }
    json_t *facts = json_object();
    drafter_put_facts(drafter, facts);
    json_decref(facts);
    drafter_close(drafter);
    return 0;
}
