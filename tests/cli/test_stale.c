// A store never answers with another run than the one asked for, and never loses one.
#include "base/file.h"
#include "tests/support/csv.h"
#include "tests/support/experiments.h"
#include "tests/support/made_up_runs.h"

#include <unistd.h>

TestSuite(stale, .timeout = 300);

#define RELEASED_STORE "tests/data/store-format-1"

static const char *run_file(const json_t *rows, size_t index) {
    const char *id = json_text_or(json_array_get(rows, index), "id", "");
    return scratch_path(keep_until_exit(string_format("store/runs/%s.h5", id)));
}

static void copy_file(const char *from, const char *to) {
    assert_status(run_program((const char *const[]){"cp", from, to, NULL}), 0);
}

static size_t count_rows(const char *store) {
    return json_array_size(rows_of(run_specsim("report", store, "--json")));
}

Test(stale, a_changed_host_overhead_is_stored_under_the_same_pairing_key) {
    const char *ini = tiny_experiment("a.ini", ""), *store = scratch_path("store");
    assert_status(run_specsim("run", ini), 0);
    assert_status(run_specsim("run", ini, "--set", "host_overhead_us=500"), 0);
    const json_t *rows = rows_of(run_specsim("report", store, "--json"));
    cr_assert_eq(json_array_size(rows), 2);
    const json_t *first = json_array_get(rows, 0), *second = json_array_get(rows, 1);
    assert_figure(second, "host_overhead_us", 500, 0);
    assert_figure(second, "num_repeats", 1, 0);
    cr_assert(
        json_equal(json_object_get(first, "pairing_key"), json_object_get(second, "pairing_key")));
    assert_contains(run_specsim("compare", run_file(rows, 0), run_file(rows, 1)).out, "identical");
}

Test(stale, each_states_folder_of_a_sweep_is_written) {
    const char *folders[] = {scratch_path("a"), scratch_path("b")};
    char *rest = string_format("mode = scan\n[sweep]\nstates = %s, %s\n", folders[0], folders[1]);
    assert_status(run_specsim("run", bundled_experiment("a.ini", keep_until_exit(rest))), 0);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        cr_assert(folder_exists(folders[i]) && rmdir(folders[i]) != 0, "%s is empty", folders[i]);
}

Test(stale, a_copied_run_is_no_repeat_and_not_the_run_of_its_name) {
    const char *ini = tiny_experiment("a.ini", "[sweep]\ndraft_length = 1, 3\n");
    const char *store = scratch_path("store");
    const json_t *rows = rows_of(run_specsim("run", ini, "--json"));
    copy_file(run_file(rows, 0), scratch_path("store/runs/copy (1).h5"));
    Outcome copied = run_specsim("report", store, "--json");
    assert_contains(copied.err, "copy (1).h5: a copy of run");
    assert_figure(json_array_get(rows_of(copied), 0), "num_repeats", 1, 0);
    assert_status(run_specsim("compare", store, store), 0);

    copy_file(run_file(rows, 0), run_file(rows, 1));
    assert_status(run_specsim("compare", store, store), 2);
    Outcome again = run_specsim("run", ini, "--json");
    assert_contains(again.err, "not the run of its name");
    assert_contains(again.err, "1 run computed");
    cr_assert_str_eq(counts_of(rows_of(again)), counts_of(rows));
    cr_assert_eq(count_rows(scratch_path("store/results.h5")), 2);

    cr_assert_eq(rename(run_file(rows, 1), scratch_path("store/runs/best.h5")), 0);
    cr_assert_eq(count_rows(store), 2);
}

Test(stale, a_merge_of_other_runs_or_another_programs_file_is_not_replaced) {
    const char *ini = tiny_experiment("a.ini", ""), *merged = scratch_path("store/results.h5");
    assert_status(run_specsim("run", ini), 0);
    copy_file(RELEASED_STORE "/results.h5", merged);
    const char *changes[] = {"draft_length=3", "draft_length=2"}; // with and without work to do
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        Outcome refused = run_specsim("run", ini, "--set", changes[i]);
        assert_status(refused, 2);
        assert_contains(refused.err, "a new merge would lose them");
    }
    cr_assert_eq(count_rows(merged), 2);
    scratch_write("store/results.h5", "my notes");
    assert_contains(run_specsim("run", ini).err, "was not written by specsim");
    cr_assert_str_eq(read_whole(merged), "my notes");
    cr_assert_eq(stored_run_count(scratch_path("store")), 1);
}

Test(stale, a_deleted_run_is_dropped_and_the_merge_that_held_it_is_kept) {
    const char *ini = tiny_experiment("a.ini", "[sweep]\ndraft_length = 1, 3\n");
    const char *kept = scratch_path("store/results-before-1.h5");
    const json_t *rows = rows_of(run_specsim("run", ini, "--json"));
    cr_assert(unlink(run_file(rows, 0)) == 0 && unlink(run_file(rows, 1)) == 0);
    assert_contains(run_specsim("run", ini).err, "2 runs computed");
    cr_assert(!file_exists(kept));
    cr_assert_eq(unlink(run_file(rows, 1)), 0);
    assert_contains(run_specsim("run", ini, "--set", "draft_length=1").err, "is kept as");
    cr_assert_eq(count_rows(scratch_path("store/results.h5")), 1);
    cr_assert_eq(count_rows(kept), 2);
}

// The settings are those of the stored runs.
Test(stale, runs_of_the_first_release_pair_with_new_ones) {
    const json_t *old = rows_of(run_specsim("report", RELEASED_STORE, "--json"));
    const char *ini = bundled_experiment("a.ini", "batch_size = 2\n[sweep]\ndraft_length = 0, 2\n");
    const json_t *new = rows_of(run_specsim("run", ini, "--json", "--set", "time_kernels=on"));
    for (size_t i = 0; i < 2; i++) {
        cr_assert_str_eq(json_text_or(json_array_get(new, i), "pairing_key", "new"),
                         json_text_or(json_array_get(old, i), "pairing_key", "old"));
    }
    const json_t *pairs = rows_of(run_specsim("compare", RELEASED_STORE, scratch_path("store"),
                                              "--fail-on-missing", "--json"));
    cr_assert_eq(json_array_size(pairs), 2);
    cr_assert_str_eq(json_text_or(json_array_get(pairs, 1), "verdict", ""), "identical");
}

static void store_with_new_setting(const char *store, int value) {
    Record record;
    Error err = {0};
    const char *settings = keep_until_exit(string_format("{\"novelty\": %d}", value));
    made_up_record((MadeUpRun){.draft_length = 3, .settings = settings}, &record);
    json_put_text(record.identity, "changed_settings", value ? "novelty" : "");
    assert_ok(store_create(store, &err) && store_write(store, &record, &err), err);
    record_free(&record);
}

Test(stale, a_run_that_is_older_than_a_setting_had_its_default) {
    const char *before = scratch_path("before"), *after = scratch_path("after");
    STORE_RUN(before, .draft_length = 3);
    store_with_new_setting(after, 1);
    assert_contains(run_specsim("compare", before, after).err, "differs in novelty");
    assert_contains(run_specsim("compare", after, before).err, "differs in novelty");
    assert_contains(run_specsim("report", before, after).out, "novelty");
    store_with_new_setting(after, 0);
    const json_t *pairs = rows_of(run_specsim("compare", before, after, "--json"));
    cr_assert_eq(json_array_size(pairs), 1);
    assert_figure(json_array_get(pairs, 0), "novelty", 0, 0);
}
