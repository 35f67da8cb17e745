// The figures of a result that need its plain twin, the same run with no drafts.
#include "analysis/compare/pairing.h"
#include "analysis/stats/metrics.h"

#include <math.h>

static void put_speedup(Result *result, const Result *plain, const char *name, const char *rate) {
    Estimate change = result_timed_change(plain, result, rate).estimate;
    if (results_share(result, plain, "id")) change.low = change.high = NAN;
    put_estimate(result->row, name, ratio_of_change(change));
}

void results_finish(Results *results) {
    Results plain = {0};
    for (size_t i = 0; i < results->count; i++) {
        const json_t *row = results->items[i].row;
        if (json_int_or(row, "draft_length", -1) == 0 && json_object_get(row, "round_us"))
            view_add(&plain, &results->items[i]);
    }
    Pairing pairing = pairing_new(&plain, results, NAMES("draft_length"));
    pairing_require(&pairing, "device_name");
    pairing_require(&pairing, "build");
    for (size_t i = 0; i < results->count; i++) {
        Partners twins = pairing_partners(&pairing, i);
        if (twins.count == 0) continue;
        const Result *twin = &plain.items[twins.items[0]];
        put_speedup(&results->items[i], twin, "speedup", "decode_tokens_per_s");
        put_speedup(&results->items[i], twin, "end_to_end_speedup", "tokens_per_s");
    }
    pairing_free(&pairing);
    view_free(&plain);
}
