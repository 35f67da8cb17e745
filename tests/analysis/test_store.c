#include "analysis/stats/counts.h"
#include "analysis/store/run_file.h"
#include "base/file.h"
#include "base/random.h"
#include "tests/support/made_up_runs.h"

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(store, .timeout = 120);

// HDF5 leaks a little when it refuses a damaged file.
const char *__lsan_default_suppressions(void) { // NOLINT(bugprone-reserved-identifier)
    return "leak:libhdf5";
}

static const char *inside(const char *folder, const char *name) {
    return keep_until_exit(path_join(folder, name));
}

static const char *file_of(const char *folder, const char *id) {
    return keep_until_exit(run_file_path(folder, id));
}

static RunList list(const char *store) {
    RunList runs = {0};
    Error err = {0};
    assert_ok(store_list(store, &runs, &err), err);
    return runs;
}

static void assert_holds(const char *store, size_t whole, size_t damaged) {
    RunList runs = list(store);
    cr_assert_eq(runs.count, whole, "%zu runs in %s", runs.count, store);
    cr_assert_eq(json_array_size(runs.damaged), damaged);
    run_list_free(&runs);
}

static size_t count_leftovers(const char *store) {
    glob_t found = {0};
    glob(inside(store, ".*.tmp"), 0, NULL, &found);
    glob(inside(store, "runs/.*.tmp"), GLOB_APPEND, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void assert_same_table(const Table *got, const Table *want) {
    cr_assert_not_null(got, "%s", want->name);
    cr_assert(got->rows == want->rows && got->column_count == want->column_count);
    for (size_t i = 0; i < want->column_count; i++) {
        const Column *a = &got->columns[i], *b = &want->columns[i];
        cr_assert_str_eq(a->name, b->name);
        cr_assert(a->type == b->type && string_equals(a->unit, b->unit), "%s", b->name);
        for (size_t row = 0; b->type == COLUMN_TEXT && row < want->rows; row++) {
            cr_assert_str_eq(a->texts[row], b->texts[row]);
        }
        if (b->type == COLUMN_TEXT) continue;
        cr_assert_eq(memcmp(a->data, b->data, want->rows * column_cell_size(b->type)), 0);
    }
}

Test(store, gives_back_what_was_written_from_folder_merge_and_file) {
    const char *store = scratch_path("a store");
    const MadeUpRun cases[] = {{.draft_length = 3, .traces = 300, .category = "日本語 \"x\""},
                               {.traces = 1, .untimed = true, .settings = "{\"rates\": [0.5, 1]}"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *id = store_made_up(store, cases[i]);
        Error err = {0};
        assert_ok(store_merge(store, &err), err);
        Record want, got;
        made_up_record(cases[i], &want);
        const char *sources[] = {store, inside(store, MERGED_FILE), file_of(store, id)};
        for (size_t source = 0; source < COUNT_OF(sources); source++) {
            RunList runs = list(sources[source]);
            assert_ok(run_read(&runs.items[runs.count - 1], &got, &err), err);
            cr_assert(json_equal(got.settings, want.settings));
            for (size_t t = 0; t < want.table_count; t++) {
                assert_same_table(record_table(&got, want.tables[t].name), &want.tables[t]);
            }
            record_free(&got);
            run_list_free(&runs);
        }
        record_free(&want);
    }
}

Test(store, names_a_file_with_any_byte_changed_or_cut_and_keeps_the_others) {
    const char *store = scratch_path("store");
    const char *good = STORE_RUN(store, .draft_length = 1, .traces = 4);
    const char *bad = STORE_RUN(store, .draft_length = 2, .traces = 4), *path = file_of(store, bad);
    Text bytes = {0};
    Error err = {0};
    assert_ok(file_read(path, 1 << 24, &bytes, &err), err);
    Rng rng = {.key = 1};
    for (int trial = 0; trial < 200; trial++) {
        int place = trial < 2 ? 0 : rng_between(&rng, 0, (int)bytes.length - 1);
        bytes.data[place] ^= 0x10;
        assert_ok(file_write(path, bytes.data, trial % 2 ? (size_t)place : bytes.length, &err),
                  err);
        bytes.data[place] ^= 0x10;
        cr_assert(store_has(store, good) && !store_has(store, bad), "byte %d", place);
        RunList runs = list(store);
        cr_assert_eq(runs.count, 1);
        assert_contains(json_string_value(json_array_get(runs.damaged, 0)), bad);
        run_list_free(&runs);
    }
    assert_ok(store_merge(store, &err), err);
    assert_holds(inside(store, MERGED_FILE), 1, 0);
    STORE_RUN(store, .draft_length = 2, .traces = 4);
    assert_ok(store_merge(store, &err), err);
    assert_holds(inside(store, MERGED_FILE), 2, 0);
    text_free(&bytes);
}

Test(store, refuses_a_newer_format_by_version) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .traces = 2);
    hid_t file = hdf5_create(file_of(store, "future"), 0);
    json_t *version = json_integer(STORE_FORMAT + 1);
    cr_assert(hdf5_write_attribute(file, "format_version", version) && hdf5_close(file));
    json_decref(version);

    RunList runs = {0};
    Error errors[3] = {0};
    cr_assert_not(store_list(store, &runs, &errors[0]));
    cr_assert_not(store_create(store, &errors[1]));
    cr_assert_not(store_merge(store, &errors[2]));
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        cr_assert_eq(errors[i].kind, ERROR_INPUT);
        assert_contains(errors[i].message, "future.h5: written in store format version 2");
    }
    run_list_free(&runs);
}

Test(store, will_not_replace_a_merge_that_has_lost_its_runs) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .traces = 2);
    Error err = {0};
    assert_ok(store_merge(store, &err), err);
    cr_assert_eq(rename(inside(store, RUNS_FOLDER), scratch_path("elsewhere")), 0);
    cr_assert_not(store_create(store, &err));
    assert_contains(err.message, "would lose its runs");
    assert_holds(store, 1, 0);
}

Test(store, rebuilds_the_merge_only_when_it_is_stale_or_damaged) {
    const char *store = scratch_path("store"), *merged = inside(store, MERGED_FILE);
    STORE_RUN(store, .traces = 2);
    Error err = {0};
    struct stat first, second;
    cr_assert(store_merge(store, &err) && stat(merged, &first) == 0);
    cr_assert(store_merge(store, &err) && stat(merged, &second) == 0);
    cr_assert_eq(first.st_ino, second.st_ino);
    FILE *file = fopen(merged, "r+b");
    cr_assert(file && fseek(file, first.st_size / 2, SEEK_SET) == 0 && fputs("damage", file) >= 0);
    fclose(file);
    RunList runs = {0};
    cr_assert_not(store_list(merged, &runs, &err));
    assert_contains(err.message, "results.h5: damaged");
    assert_ok(store_merge(store, &err), err);
    assert_holds(merged, 1, 0);
}

// Writes runs `first`, `first` + 1, ... and tells `finished` of each, if it is a descriptor.
static pid_t start_writer(const char *store, int first, int count, int finished) {
    pid_t child = fork();
    if (child != 0) return child;
    for (int i = first; i < first + count; i++) {
        Record record;
        made_up_record((MadeUpRun){.traces = 2, .repeat = i}, &record);
        Error err;
        if (!store_create(store, &err) || !store_write(store, &record, &err)) _exit(1);
        if (finished >= 0 && write(finished, json_text_or(record.identity, "id", ""), 33) < 0)
            _exit(1);
        if (!store_merge(store, &err)) _exit(1);
        record_free(&record);
    }
    _exit(0);
}

Test(store, loses_nothing_when_a_writer_is_killed) {
    const char *store = scratch_path("store");
    Rng rng = {.key = 2};
    Error err = {0};
    STORE_RUN(store, .traces = 2);
    assert_ok(store_merge(store, &err), err);
    for (int kills = 0; kills < 60; kills++) {
        int channel[2];
        cr_assert_eq(pipe(channel), 0);
        pid_t writer = start_writer(store, kills % 4, 4, channel[1]);
        close(channel[1]);
        usleep((useconds_t)rng_between(&rng, 0, 30000));
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        for (char id[33]; read(channel[0], id, sizeof id) == sizeof id;) {
            cr_assert(store_has(store, id), "kill %d", kills);
        }
        close(channel[0]);
        RunList runs = list(store), merged = list(inside(store, MERGED_FILE));
        cr_assert(!runs.damaged && !merged.damaged && merged.count > 0, "kill %d", kills);
        run_list_free(&runs);
        run_list_free(&merged);
    }
    assert_ok(store_create(store, &err), err);
    cr_assert_eq(count_leftovers(store), 0);
}

Test(store, keeps_the_temporary_file_of_a_living_writer) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .traces = 2);
    Error err = {0};
    const char *temporary = keep_until_exit(file_temporary_path(file_of(store, "busy")));
    cr_assert(file_write(temporary, "half", 4, &err) && store_create(store, &err));
    cr_assert(file_exists(temporary));
    assert_holds(store, 1, 0);
}

Test(store, takes_several_writers_at_once) {
    const char *store = scratch_path("store");
    pid_t writers[3];
    for (int i = 0; i < 3; i++) writers[i] = start_writer(store, 4 * i, 6, -1); // they overlap
    for (int i = 0; i < 3; i++) {
        int status = -1;
        waitpid(writers[i], &status, 0);
        cr_assert_eq(status, 0);
    }
    assert_holds(store, 14, 0);
    assert_holds(inside(store, MERGED_FILE), 14, 0);
}

// A limit on file size fails a write part of the way, as a full disk does.
Test(store, survives_a_full_disk) {
    const char *store = scratch_path("store");
    Error err = {0};
    STORE_RUN(store, .draft_length = 1);
    assert_ok(store_merge(store, &err), err);
    STORE_RUN(store, .draft_length = 2);
    Record record;
    made_up_record((MadeUpRun){.draft_length = 3}, &record);

    signal(SIGXFSZ, SIG_IGN);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    for (rlim_t room = 0; room < 60000; room += 9973) {
        Error errors[2] = {0};
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = room, .rlim_max = usual.rlim_max});
        bool wrote = store_write(store, &record, &errors[0]),
             merged = store_merge(store, &errors[1]);
        setrlimit(RLIMIT_FSIZE, &usual);
        cr_assert(!wrote && !merged);
        for (size_t i = 0; i < COUNT_OF(errors); i++) {
            cr_assert_eq(errors[i].kind, ERROR_RUN);
            assert_contains(errors[i].message, "File too large");
        }
        cr_assert_eq(count_leftovers(store), 0);
        assert_holds(store, 2, 0);
        assert_holds(inside(store, MERGED_FILE), 1, 0);
    }
    cr_assert(store_write(store, &record, &err) && store_merge(store, &err), "%s", err.message);
    assert_holds(inside(store, MERGED_FILE), 3, 0);
    record_free(&record);
}

Test(store, says_what_is_not_a_store) {
    RunList runs = {0};
    Error err = {0};
    cr_assert_not(store_list(scratch_path("nowhere"), &runs, &err));
    assert_contains(err.message, "nowhere: no such store");
    cr_assert_not(store_list("tests", &runs, &err));
    assert_contains(err.message, "tests: not a store");
    cr_assert_not(store_list(scratch_write("notes.txt", "hello"), &runs, &err));
    assert_contains(err.message, "notes.txt: damaged, or not an HDF5 file");
}

// Written by specsim 0.1.0. Never replace it: add a fixture for each new format.
Test(store, opens_a_store_of_format_1) {
    const char *sources[] = {"tests/data/store-format-1", "tests/data/store-format-1/results.h5"};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        Results results = load_results(sources[i]);
        cr_assert(results.count == 2 && !results.damaged);
        const json_t *row = results.items[1].row;
        assert_figure(row, "acceptance_length", 1 + 133 / 113.0, 1e-12);
        assert_figure(row, "speedup", 0.664864, 1e-6);
        Record record;
        Error err = {0};
        assert_ok(run_read(&results.items[1].run, &record, &err), err);
        Counts counts = counts_of_record(&record);
        cr_assert(counts.traces == 2 && counts_total(&counts, counts.accepted) == 133);
        counts_free(&counts);
        record_free(&record);
        results_free(&results);
    }
}
