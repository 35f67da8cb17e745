// The figures of a result that need its plain twin, the same run with no drafts.
#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"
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
    const Result **twins = NEW(const Result *, results->count);
    for (size_t i = 0; i < results->count; i++) {
        Partners partners = pairing_partners(&pairing, i);
        if (partners.count == 0) continue;
        Result *result = &results->items[i];
        const Result *twin = twins[i] = &plain.items[partners.items[0]];
        put_speedup(result, twin, "speedup", "decode_tokens_per_s");
        put_speedup(result, twin, "end_to_end_speedup", "tokens_per_s");
        json_decref(result->plain_categories);
        result->plain_categories = json_incref(twin->categories);
        caveats_check_speedup(result->row, twin->row);
    }
    // A speed-up is no better than the plain run's time, which any other speed-up may have exposed.
    for (size_t i = 0; i < results->count; i++) {
        if (twins[i]) caveats_pass_on(twins[i]->row, results->items[i].row);
    }
    free(twins);
    pairing_free(&pairing);
    view_free(&plain);
}
