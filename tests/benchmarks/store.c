// Times writing, merging and reporting a store of many copies of one run.
//   build/benchmarks/store STORE NEW_FOLDER [RUNS]
#include "analysis/report/report.h"
#include "base/clock.h"
#include "base/file.h"

#include <stdio.h>

enum { DEFAULT_RUNS = 1000, DRAFT_LENGTHS = 10 };
#define REPORT_SECONDS_PER_RUN 1e-3

static bool write_copies(Record *record, const char *folder, int count, Error *err) {
    bool ok = store_create(folder, err);
    for (int i = 0; ok && i < count; i++) {
        char id[32];
        snprintf(id, sizeof id, "copy-%d", i);
        json_put_text(record->identity, "id", id);
        json_put_text(record->identity, "pairing_key", id);
        json_put_int(record->settings, "draft_length", i % DRAFT_LENGTHS);
        json_put_int(record->settings, "batch_size", 1 + i / DRAFT_LENGTHS);
        ok = store_write(folder, record, err);
    }
    return ok;
}

static bool report(const char *folder, Error *err) {
    Results results = {0};
    Text out = {0};
    bool ok = results_load(&results, folder, (BuildChoice){0}, err);
    results_finish(&results);
    report_results(&results, FORMAT_TEXT, &out);
    text_free(&out);
    results_free(&results);
    return ok;
}

// Prints and returns the seconds since the last call.
static double lap(const char *what, double *start) {
    double seconds = clock_seconds() - *start;
    printf("%-8s %8.3f s\n", what, seconds);
    *start = clock_seconds();
    return seconds;
}

int main(int argc, char **argv) {
    int count = argc > 3 ? (int)strtol(argv[3], NULL, 10) : DEFAULT_RUNS;
    if (argc < 3 || count < 1 || folder_exists(argv[2])) {
        fprintf(stderr, "usage: %s STORE NEW_FOLDER [RUNS]\n", argv[0]);
        return ERROR_INPUT;
    }
    RunList runs = {0};
    Record record = {0};
    Error err = {0};
    bool ok = store_list(argv[1], &runs, &err) &&
              (runs.count > 0 || error_input(&err, "%s holds no run", argv[1])) &&
              run_read(&runs.items[runs.count - 1], &record, &err);
    double start = clock_seconds();
    ok = ok && write_copies(&record, argv[2], count, &err);
    lap("write", &start);
    ok = ok && store_merge(argv[2], &err);
    lap("merge", &start);
    ok = ok && report(argv[2], &err);
    bool in_time = lap("report", &start) < REPORT_SECONDS_PER_RUN * count;
    record_free(&record);
    run_list_free(&runs);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    if (ok && !in_time) fputs("the report missed its target of 1 s per 1,000 runs\n", stderr);
    return ok ? !in_time : (int)err.kind;
}
