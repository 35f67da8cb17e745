#include "analysis/compare/pairing.h"
#include "base/random.h"
#include "tests/support/scratch.h"

static Results random_points(Rng *rng) {
    static const char *const unused[] = {"", "", "a", "b c", "a b c"};
    Results points = {0};
    for (int count = rng_between(rng, 0, 30); count > 0; count--) {
        Record record;
        record_init(&record);
        for (const char *const *name = NAMES("a", "b", "c", "d"); *name; name++)
            json_put_int(record.settings, *name, rng_between(rng, 0, 2));
        json_put_text(record.identity, "unused_settings", unused[rng_between(rng, 0, 4)]);
        results_add_planned(&points, &record);
        record_free(&record);
    }
    return points;
}

Test(pairing, the_index_finds_what_trying_every_pair_finds, .timeout = 120) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        Rng rng = {.key = seed};
        Results left = random_points(&rng), right = random_points(&rng);
        Pairing pairing = pairing_new(&left, &right, NULL);
        for (size_t r = 0; r < right.count; r++) {
            Partners partners = pairing_partners(&pairing, r);
            size_t next = 0;
            for (size_t l = 0; l < left.count; l++) {
                if (pairing_distance(&pairing, l, r, NULL) > 0) continue;
                cr_assert(next < partners.count && partners.items[next++] == l, "seed %d",
                          (int)seed);
            }
            cr_assert_eq(next, partners.count, "seed %d", (int)seed);
        }
        pairing_free(&pairing);
        results_free(&left);
        results_free(&right);
    }
}
