// The store: a folder with one immutable file per run, and results.h5, their merge. Any number of
// processes may write to one store at once. See docs/store.md.
#pragma once

#include "base/record.h"
#include "base/text.h"

enum { STORE_FORMAT = 1 };

// A stored run without its tables, which is cheap to read.
typedef struct {
    json_t *identity, *settings, *provenance, *facts;
    json_t *summary; // see analysis/stats/summary.h
    char *file, *group;
} Run;

typedef struct {
    Run *items;
    size_t count, capacity;
    // Messages, or NULL if there is none: for each file that could not be read or has taken another
    // run's name, and for each further copy of a run.
    json_t *damaged, *copies;
} RunList;

// Makes the folder if need be, checks that it can be written and is of no newer format, and removes
// what dead writers left behind.
bool store_create(const char *folder, Error *err);
// False for a damaged run too, so that it is computed again.
bool store_has(const char *folder, const char *id);
// Stores the record, with its summary, under its identity's `id`.
bool store_write(const char *folder, const Record *record, Error *err);
// Before a sweep, whose runs' ids are the keys of `coming`. A results.h5 that is not this store's
// is refused. One that is, but holds something that the next merge would lack, is set aside, with a
// line in `warning`.
bool store_protect_merge(const char *folder, const json_t *coming, Text *warning, Error *err);
// Brings results.h5 up to date, waiting for any other process that is doing so.
bool store_merge(const char *folder, Error *err);

// Appends the runs of `store`, oldest first. It may be a folder, a results.h5 or one run's file.
bool store_list(const char *store, RunList *runs, Error *err);
bool store_find(const char *folder, const char *id, Run *run, Error *err);
// The whole run, into a record that needs no record_init.
bool run_read(const Run *run, Record *record, Error *err);

void run_free(Run *run);
void run_list_free(RunList *runs);
