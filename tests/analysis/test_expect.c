#include "analysis/expect/expect.h"
#include "analysis/report/filter.h"
#include "tests/support/made_up_runs.h"

TestSuite(expect, .timeout = 120);

// padded_stale is worse at K = 3, and the same at K = 1.
static Results sweep(const char *name, double rate) {
    const char *store = scratch_path(name);
    STORE_RUN(store, .draft_length = 0);
    for (int length = 1; length <= 3; length += 2) {
        STORE_RUN(store, .draft_length = length, .rate = rate);
        STORE_RUN(store, .draft_length = length, .rate = rate, .padding = "unpadded",
                  .slowdown = 1.1);
        STORE_RUN(store, .draft_length = length, .rate = length > 1 ? rate - 0.03 : rate,
                  .padding = "padded_stale");
    }
    return load_results(store);
}

// The number that failed, or -1 for an error. `said` gets the verdict or the error.
static int try_statement(const Results *results, const char *statement, const char **said) {
    Expectations all = {0};
    Error err = {0};
    Text out = {0};
    size_t failed = 0;
    bool ok = expectations_add(&all, "claim", statement, scratch_path("test.ini"), 7, &err) &&
              expectations_check(&all, results, &err) &&
              expectations_evaluate(&all, results, &out, &failed, &err);
    *said = keep_until_exit(string_copy(ok ? text_string(&out) : err.message));
    text_free(&out);
    expectations_free(&all);
    return ok ? (int)failed : -1;
}

Test(expect, each_claim_can_hold_and_can_fail) {
    Results results = sweep("store", 0.7), baseline = sweep("old runs", 0.71);
    const char *paddings[] = {"padded", "unpadded", "padded_stale"};
    for (size_t i = 0; i < COUNT_OF(paddings); i++) {
        STORE_RUN(scratch_path("retrained"), .draft_length = 3, .rate = 0.75,
                  .padding = paddings[i], .model_hash = "other");
    }
    static const char *const cases[][2] = {
        {"padding=unpadded equals padding=padded", "padding=padded_stale equals padding=padded"},
        {"padding=padded_stale  DIFFERS from\tpadding=padded where draft_length>1",
         "padding=padded_stale differs from padding=padded"},
        {"acceptance_length of padding=padded_stale is lower than padding=padded where "
         "draft_length=3",
         "acceptance_length of padding=unpadded is lower than padding=padded"},
        {"acceptance_length of draft_length=3 is higher than draft_length=0",
         "acceptance_length of draft_length=1 is higher than draft_length=3"},
        {"round_us of padding=unpadded is higher than padding=padded",
         "round_us of padding=unpadded is lower than padding=padded"},
        {"acceptance_length is between 2 and 3 where draft_length=3",
         "acceptance_length is between 2 and 3"},
        {"round_us of padding=unpadded is within 11% of padding=padded",
         "round_us of padding=unpadded is within 50 of padding=padded"},
        {"acceptance_length is no lower than 'old runs' by 3%",
         "acceptance_length is no lower than old runs"},
        {"acceptance_length of padding=padded is not lower than padding=padded_stale",
         "tokens_per_round of padding=padded_stale is no lower than padding=padded by more than "
         "1%"},
        {"acceptance_length is no lower than retrained by 20% where draft_length=3 ignoring Model",
         "acceptance_length is no lower than retrained ignoring model, padding where "
         "draft_length=3"},
        {"round_us of padding=unpadded is no higher than padding=padded by 11%",
         "round_us of padding=unpadded is no higher than padding=padded by 50"},
        {"acceptance_length is within 5 % of old runs",
         "acceptance_length is within 0.1% of \"old runs\""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (int fails = 0; fails <= 1; fails++) {
            const char *said;
            int failed = try_statement(&results, cases[i][fails], &said);
            cr_assert_eq(failed, fails, "%s:\n%s", cases[i][fails], said);
            assert_contains(said, fails ? "FAILED  claim" : "ok      claim");
        }
    }
    const char *said;
    try_statement(&results, cases[0][1], &said);
    assert_contains(said, "in 1 of 2\n        draft_length=3 padding=padded_stale: ");
    results_free(&baseline);
    results_free(&results);
}

Test(expect, a_claim_that_could_check_nothing_is_an_error_with_its_line) {
    Results results = sweep("store", 0.7);
    STORE_RUN(scratch_path("partial"), .draft_length = 3);
    STORE_RUN(scratch_path("other-traces"), .draft_length = 3, .traces_hash = "other");
    STORE_RUN(scratch_path("other-card"), .draft_length = 0, .device = "Another card");
    static const char *const cases[][2] = {
        {"padding=padded resembles padding=unpadded", "expected one of"},
        {"padding=padded_stale is lower than padding=padded", "expected a figure first"},
        {"paddng=padded equals padding=unpadded", "did you mean 'padding'"},
        {"acceptance_lenght is between 1 and 2", "did you mean 'acceptance_length'"},
        {"acceptance_length is between 3 and 2", "outside"},
        {"padding=padded_masked equals padding=padded", "left side matches no point"},
        {"padding=padded equals padding=padded_masked", "right side matches no point"},
        {"padding=padded equals padding=padded", "no run to compare"},
        {"acceptance_length is no lower than partial ignoring paddng", "did you mean 'padding'"},
        {"acceptance_length is no lower than partial by 0.1", "in percent"},
        {"floor_ratio is between 1 and 2", "has no floor_ratio"},
        {"acceptance_length is within 1% of nowhere", "no such store"},
        {"acceptance_length is within 1% of partial", "has no baseline"},
        {"acceptance_length is within 1% of other-traces", "different traces"},
        {"round_us is within 1% of other-card where draft_length=0", "another device"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *said;
        int failed = try_statement(&results, cases[i][0], &said);
        cr_assert_eq(failed, -1, "%s:\n%s", cases[i][0], said);
        assert_contains(said, "test.ini:7: claim: ");
        assert_contains(said, cases[i][1]);
    }
    results_free(&results);
}
