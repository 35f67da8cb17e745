// The runner, on a study that computes nothing and fails when told to.
#include "sim/experiment/run_settings.h"
#include "sim/experiment/runner.h"
#include "tests/support/scratch.h"

TestSuite(runner, .timeout = 60);

static Text computed, failures, progress;
static int64_t failing_length = -1, refused_length = -1;

static int64_t length_of(const Point *point) {
    return json_int_or(point->settings, "draft_length", 0);
}

static bool resolve(void *context, Point *point, Error *err) {
    (void)context, (void)err;
    point->kind = "replay";
    return true;
}

static bool check(void *context, const Point *point, MemoryPlan *memory, Error *err) {
    (void)context, (void)memory;
    return length_of(point) != refused_length || error_input(err, "does not fit");
}

static bool compute(void *context, const Batch *batch, Error *err) {
    (void)context;
    text_printf(&computed, "%d ", (int)length_of(batch->points[0]));
    if (length_of(batch->points[0]) == failing_length) return error_run(err, "out of memory");
    batch->progress.report(batch->progress.context, "prefill", 1);
    batch->progress.report(batch->progress.context, "rounds", 0.25);
    Record record;
    record_init(&record);
    bool ok = batch->deliver(batch->context, 0, &record, err);
    record_free(&record);
    return ok;
}

static bool go_on(double done, const char *label) {
    cr_assert(done >= 0 && done <= 1, "%s: %g", label, done);
    text_printf(&progress, "%.2f %s\n", done, label);
    return true;
}

static void note_failure(const char *message) {
    text_append(&failures, message);
}

static const Study study = {&run_settings, NULL, resolve, check, compute};
static const Shard alone = {.count = 1};

static bool try_run(const char *ini, Shard shard, Tally *tally, Error *err) {
    Sweep sweep;
    SweepPlan plan = {0};
    sweep_init(&sweep, &run_settings);
    text_clear(&computed);
    bool ok = sweep_put(&sweep, "output", scratch_path("store"), err) &&
              sweep_parse(&sweep, "a.ini", ini, err) &&
              plan_make(&plan, &sweep, &study, shard, err) && plan_check(&plan, err) &&
              runner_run(&plan, &(Listener){go_on, note_failure}, tally, err);
    plan_free(&plan);
    sweep_free(&sweep);
    return ok;
}

static Tally run(const char *ini, Shard shard) {
    Tally tally = {0};
    Error err = {0};
    assert_ok(try_run(ini, shard, &tally, &err), err);
    return tally;
}

Test(runner, a_failed_run_is_reported_and_the_rest_go_on) {
    const char *ini = "[sweep]\ndraft_length = 1..3";
    failing_length = 2;
    Tally tally = run(ini, alone);
    cr_assert(tally.computed == 2 && tally.failed == 1);
    cr_assert_str_eq(text_string(&failures), "a.ini: draft_length=2: out of memory");
    failing_length = -1;
    cr_assert_eq(run(ini, alone).found, 2);
    cr_assert_str_eq(text_string(&computed), "2 ");
}

Test(runner, one_refused_point_stops_the_sweep_before_any_work) {
    Tally tally;
    Error err = {0};
    refused_length = 3;
    cr_assert_not(try_run("[sweep]\ndraft_length = 1..3", alone, &tally, &err));
    cr_assert_str_eq(err.message, "a.ini: draft_length=3: does not fit");
    cr_assert_str_empty(text_string(&computed));
}

Test(runner, repeats_are_interleaved_and_added_to) {
    run("repeats = 2\n[sweep]\ndraft_length = 1..3", alone);
    cr_assert_str_eq(text_string(&computed), "1 2 3 1 2 3 ");
    cr_assert_eq(run("repeats = 3\n[sweep]\ndraft_length = 1..3", alone).computed, 3);
}

Test(runner, settings_that_do_not_apply_add_no_run) {
    run("[sweep]\ndraft_length = 0, 1\npadding = padded, unpadded\nngram_max = 2..4\nseed = 0..2",
        alone);
    cr_assert_str_eq(text_string(&computed), "0 1 1 ");
    cr_assert_eq(run("acceptance = rejection\n[sweep]\nseed = 0..2", alone).computed, 3);
}

Test(runner, shares_do_not_depend_on_what_is_stored) {
    const char *ini = "[sweep]\ndraft_length = 1..7";
    static const char *const shares[] = {"1 4 7 ", "2 5 ", "3 6 "};
    for (int i = 0; i < 3; i++) {
        run(ini, (Shard){.index = i, .count = 3});
        cr_assert_str_eq(text_string(&computed), shares[i]);
    }
    cr_assert_eq(run(ini, alone).computed, 0);
}

Test(runner, too_large_a_sweep_is_refused) {
    static const char *const sweeps[] = {
        "[sweep]\nseed = 0..40000\ntop_k = 0..40000\ncontext = 0..40000\nmax_tokens = 0..40000\n"
        "min_tokens = 0..40000",
        "repeats = 1000\n[sweep]\nseed = 0..50"};
    for (size_t i = 0; i < COUNT_OF(sweeps); i++) {
        Tally tally;
        Error err = {0};
        cr_assert_not(try_run(sweeps[i], alone, &tally, &err));
        assert_contains(err.message, "limit of 50000 runs");
    }
}

// Stores outlive releases: a change here orphans every stored baseline.
Test(runner, the_pairing_key_is_stable_and_ignores_paths) {
    Sweep sweep;
    Error err = {0};
    sweep_init(&sweep, &run_settings);
    assert_ok(sweep_set(&sweep, "draft_length=5", &err), err);
    assert_ok(sweep_set(&sweep, "traces=" BUNDLED_TRACES, &err), err);
    Point point;
    point_init(&point, sweep_point(&sweep, 0));
    point.kind = "replay";
    json_put_text(point.contents, "traces", "abc");
    static const char hashed[] = "replay\0draft_length=5\0traces=abc";
    Digest key = point_pairing_key(&run_settings, &point),
           expected = digest_of(hashed, sizeof hashed);
    cr_assert_eq(strlen(key.hex), 16);
    cr_assert(string_starts_with(expected.hex, key.hex));
    Digest id = point_run_id(&point, key, 0);
    json_put_text(point.provenance, "device", "another card");
    cr_assert_str_neq(point_run_id(&point, key, 0).hex, id.hex);
    point_free(&point);
    sweep_free(&sweep);
}

Test(runner, progress_names_the_phase_and_a_single_run_has_its_share) {
    run("draft_length = 1\n", alone);
    cr_assert_str_eq(text_string(&progress), "0.00 loading\n1.00 prefill\n0.25 rounds\n");
    run("[sweep]\ndraft_length = 2, 3\n", alone);
    assert_contains(text_string(&progress), " rounds 25%, run 2/2 draft_length=3\n");
}
