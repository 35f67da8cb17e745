// What happens to a sweep on a cluster: signals, full disks, other writers.
#include "analysis/store/store.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "tests/support/experiments.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(mishaps, .timeout = 900);

enum { RUNS = 6, KILLS = 200 };

static const char *six_runs(void) {
    return tiny_experiment("a.ini", "time_kernels = off\n[sweep]\ndraft_length = 1..6\n");
}

static const char *undisturbed_counts(const char *ini) {
    return counts_of(rows_of(
        run_specsim("run", ini, "--json", "--set", assignment("output", scratch_path("calm")))));
}

static pid_t start_run(const char *ini, const char *setting) {
    pid_t child = fork();
    cr_assert_geq(child, 0);
    if (child) return child;
    int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    signal(SIGINT, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl(specsim_path(), "specsim", "run", ini, "--set", setting, NULL);
    _exit(EXIT_FAILURE);
}

static int finish(pid_t child) {
    int status = 0;
    cr_assert_eq(waitpid(child, &status, 0), child);
    return status;
}

// Of a store or its results.h5. Every file that is there must be whole, to its last table.
static size_t whole_runs(const char *store) {
    RunList runs = {0};
    Error err = {0};
    assert_ok(store_list(store, &runs, &err), err);
    cr_assert_eq(json_array_size(runs.damaged), 0, "%s", json_dumps(runs.damaged, 0));
    for (size_t i = 0; i < runs.count; i++) {
        Record record;
        assert_ok(run_read(&runs.items[i], &record, &err), err);
        cr_assert_not_null(record_table(&record, "rounds"));
        record_free(&record);
    }
    size_t count = runs.count;
    run_list_free(&runs);
    return count;
}

Test(mishaps, kill_9_at_200_points_loses_no_finished_run) {
    const char *ini = six_runs();
    double start = clock_seconds();
    const char *expected = undisturbed_counts(ini);
    double span_s = clock_seconds() - start;
    Rng rng = {.key = 9};
    int kills = 0, midway = 0;
    for (int life = 0; kills < KILLS; life++) {
        const char *store = scratch_path(keep_until_exit(string_format("store%d", life)));
        const char *merged = keep_until_exit(path_join(store, "results.h5"));
        for (size_t before = 0;; kills++) {
            pid_t child = start_run(ini, assignment("output", store));
            usleep((useconds_t)(rng_uniform(&rng) * span_s * MICROSECONDS_PER_SECOND));
            kill(child, SIGKILL);
            int status = finish(child);
            span_s *= status ? 1.02 : 0.9; // follows the machine's speed, so most kills hit
            size_t now = stored_run_count(store) ? whole_runs(store) : 0;
            cr_assert_geq(now, before);
            if (file_exists(merged)) cr_assert_eq(whole_runs(merged), RUNS);
            midway += now > before && now < RUNS;
            before = now;
            if (status == 0) break;
            cr_assert(WIFSIGNALED(status), "status %d", WEXITSTATUS(status));
        }
        cr_assert_str_eq(counts_of(rows_of(run_specsim("report", merged, "--json"))), expected);
    }
    cr_assert_gt(midway, 0, "no kill fell between the first run and the last");
}

Test(mishaps, ctrl_c_keeps_and_merges_the_finished_runs) {
    const char *ini = six_runs(), *store = scratch_path("store");
    pid_t child = start_run(ini, "repeats=1000");
    while (stored_run_count(store) < RUNS) usleep(1000);
    kill(child, SIGINT);
    int status = finish(child);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
    cr_assert_lt(whole_runs(store), RUNS * 1000);
    cr_assert_eq(whole_runs(scratch_path("store/results.h5")), whole_runs(store));
    assert_contains(run_specsim("run", ini).err, "0 runs computed, 6 stored earlier");
}

static Outcome run_with_file_limit(const char *ini, rlim_t bytes) {
    struct rlimit before;
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max}), 0);
    Outcome outcome = run_specsim("run", ini);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &before), 0);
    return outcome;
}

Test(mishaps, a_full_disk_is_an_error_that_loses_nothing) {
    const char *ini = six_runs(), *store = scratch_path("store"),
               *merged = scratch_path("store/results.h5");
    assert_status(run_specsim("run", ini, "--set", "draft_length=1,2"), 0);
    Outcome no_run_fits = run_with_file_limit(ini, 2048);
    assert_status(no_run_fits, 3);
    assert_contains(no_run_fits.err, store);
    cr_assert_eq(whole_runs(store), 2);

    struct stat two_runs;
    cr_assert_eq(stat(merged, &two_runs), 0);
    assert_status(run_with_file_limit(ini, (rlim_t)two_runs.st_size), 3); // only the merge fails
    cr_assert(whole_runs(store) == RUNS && whole_runs(merged) == 2);
    assert_contains(run_specsim("run", ini).err, "0 runs computed");
    cr_assert_eq(whole_runs(merged), RUNS);
}

static void set_store_mode(mode_t mode) {
    cr_assert(chmod(scratch_path("store"), mode) == 0 &&
              chmod(scratch_path("store/runs"), mode) == 0);
}

Test(mishaps, a_read_only_store_is_refused_before_work_but_still_answers) {
    // Without this right, the programs that root starts obey permissions like anyone's.
    if (geteuid() == 0 && prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE) != 0) {
        cr_skip_test("root cannot give up its right to write anywhere");
    }
    const char *ini = six_runs();
    assert_status(run_specsim("run", ini, "--set", "draft_length=1"), 0);
    set_store_mode(0555);
    Outcome more = run_specsim("run", ini),
            same = run_specsim("run", ini, "--set", "draft_length=1");
    set_store_mode(0755);
    assert_status(more, 3);
    assert_contains(more.err, "Permission denied");
    assert_status(same, 0);
    cr_assert_eq(whole_runs(scratch_path("store")), 1);
}

Test(mishaps, writers_at_once_make_one_whole_store) {
    const char *ini = six_runs();
    pid_t writers[] = {start_run(ini, "repeats=3"), start_run(ini, "repeats=3"),
                       start_run(ini, "draft_length=5..8")};
    for (size_t i = 0; i < COUNT_OF(writers); i++) cr_assert_eq(finish(writers[i]), 0);
    cr_assert_eq(whole_runs(scratch_path("store")), 3 * RUNS + 2);
    cr_assert_eq(whole_runs(scratch_path("store/results.h5")), 3 * RUNS + 2);
}

Test(mishaps, traces_edited_in_mid_sweep_are_not_stored_under_the_old_hash) {
    // Two selections take turns, so the file is read again for every run.
    const char *ini = tiny_experiment("a.ini", "[sweep]\nmax_traces = 2, 3\n");
    const char *store = scratch_path("store"),
               *edited = scratch_write(
                   "edited", "{\"id\":\"t\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,3]}");
    pid_t child = start_run(ini, "repeats=500");
    while (!stored_run_count(store)) usleep(1000);
    cr_assert_eq(rename(edited, scratch_path("tiny.jsonl")), 0);
    size_t stored = stored_run_count(store);
    int status = finish(child);
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == 3);
    cr_assert_leq(whole_runs(store), stored + 1);
}

Test(mishaps, a_damaged_run_is_named_and_computed_again) {
    const char *ini = six_runs();
    const json_t *rows = rows_of(run_specsim("run", ini, "--json"));
    const char *id = json_text_or(json_array_get(rows, 2), "id", "");
    cr_assert_eq(
        truncate(scratch_path(keep_until_exit(string_format("store/runs/%s.h5", id))), 1000), 0);
    Outcome again = run_specsim("run", ini, "--json");
    assert_contains(again.err, id);
    assert_contains(again.err, "1 run computed, 5 stored earlier");
    cr_assert_str_eq(counts_of(rows_of(again)), counts_of(rows));
}

Test(mishaps, a_plain_run_finishes_what_a_dead_shard_left) {
    const char *ini = six_runs();
    cr_assert_eq(json_array_size(rows_of(run_specsim("run", ini, "--shard", "1/3", "--json"))), 2);
    Outcome second = run_specsim("run", ini, "--shard", "3/3");
    assert_status(second, 0);
    assert_contains(second.err, "not stored yet: 2 of");
    Outcome rest = run_specsim("run", ini, "--json");
    assert_contains(rest.err, "2 runs computed, 4 stored earlier");
    cr_assert_str_eq(counts_of(rows_of(rest)), undisturbed_counts(ini));
}

Test(mishaps, open_mpi_ranks_share_a_sweep) {
    Outcome version = run_program((const char *const[]){"sh", "-c", "mpirun --version", NULL});
    if (!strstr(version.out, "Open MPI")) cr_skip_test("Open MPI is not installed");
    const char *ini = six_runs();
    Outcome ranks =
        run_program((const char *const[]){"mpirun", "--allow-run-as-root", "--oversubscribe", "-n",
                                          "3", specsim_path(), "run", ini, NULL});
    assert_status(ranks, 0);
    assert_contains(ranks.err, "shard 2/3: 2 runs computed");
    assert_contains(ranks.out, "acceptance length");
    cr_assert_eq(whole_runs(scratch_path("store/results.h5")), RUNS);
    Outcome after = run_specsim("run", ini, "--json");
    assert_contains(after.err, "0 runs computed");
    cr_assert_str_eq(counts_of(rows_of(after)), undisturbed_counts(ini));
}
