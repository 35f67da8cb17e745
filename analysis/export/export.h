// Stored runs in the formats of other tools. Writers stream, with one run in memory at a time; the
// caller checks the file for errors.
#pragma once

#include "analysis/report/results.h"

#include <stdio.h>

// One repeat of a result.
typedef struct {
    const Run *run;
    const Result *result;
} Exported;

// It points into the results. A zeroed value is empty.
typedef struct {
    RunList stored;
    Exported *items;
    size_t count;
    json_t *fields;  // the settings that tell the results apart, as the keys of an object
    json_t *columns; // each table's name -> an object whose keys are its columns, over all runs
} Export;

// Every repeat of the results of `store`, or only the one whose id starts with `id`.
bool export_open(Export *export, const char *store, const Results *results, const char *id,
                 Error *err);
void export_close(Export *export);

#define TABLE_START "run,repeat,labels"

// The table of every run, as one CSV.
bool export_table(const Export *export, const char *name, FILE *file, Error *err);

bool has_timeline(const Exported *item);
// In the Trace Event format, which ui.perfetto.dev and chrome://tracing open.
bool export_timeline(const Export *export, const Exported *item, FILE *file, Error *err);
