#include "tests/support/experiments.h"

Test(expectations, a_line_that_set_leaves_without_runs_is_skipped_aloud, .timeout = 120) {
    const char *ini = tiny_experiment(
        "a.ini", "[sweep]\ndraft_length = 0, 2\n[expect]\n"
                 "plain = acceptance_length is between 1 and 1 where draft_length=0\n"
                 "gains = num_drafts of draft_length=2 is higher than draft_length=0\n"
                 "sane = acceptance_length is between 1 and 3\n");
    Outcome narrowed = run_specsim("run", ini, "--set", "draft_length=2");
    assert_status(narrowed, 0);
    assert_contains(narrowed.out, "skipped plain");
    assert_contains(narrowed.out, "skipped gains");
    assert_contains(narrowed.out, "ok      sane");
    Outcome whole = run_specsim("run", ini, "--set", "draft_length=0,2");
    assert_status(whole, 0);
    cr_assert_null(strstr(whole.out, "skipped"), "%s", whole.out);

    ini = tiny_experiment("b.ini",
                          "[expect]\n"
                          "typo = acceptance_length is between 1 and 9 where draft_length=9\n");
    Outcome refused = run_specsim("run", ini, "--set", "batch_size=2");
    assert_status(refused, 2);
    assert_contains(refused.err, "matches no point");
}
