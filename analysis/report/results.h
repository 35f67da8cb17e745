// What commands show: one result per point of a sweep, with its repeats folded into a flat row.
#pragma once

#include "analysis/stats/statistics.h"
#include "analysis/store/store.h"

typedef struct {
    Run run; // the first repeat
    size_t repeats;
    json_t *settings; // the point's own, which may differ from the run's where they do not apply
    json_t *row;      // identity, settings and figures; docs/analysis.md lists the fields
    json_t *figures;  // an array with the figures of each repeat
    // For each repeat, an object with the figures of each category. The second are the plain
    // twin's.
    json_t *categories, *plain_categories;
} Result;

// A zeroed value is empty.
typedef struct {
    Result *items;
    size_t count, capacity;
    json_t *damaged, *copies; // as in RunList
} Results;

// A setting that names a file or folder, and the field of a row that hashes its contents.
typedef struct {
    const char *setting, *hash;
} HashedInput;

enum { HASHED_INPUT_COUNT = 5 };
extern const HashedInput hashed_inputs[HASHED_INPUT_COUNT];

// Zeroed values take the newest build's runs for each pairing key and device.
typedef struct {
    const char *build; // only the builds whose name starts so
    bool all_builds;
} BuildChoice;

// Appends one point, given the ids of its repeats. `settings` replace the stored ones; NULL keeps
// those.
bool results_add(Results *results, const char *folder, const char *const *ids, size_t id_count,
                 const json_t *settings, Error *err);
// Appends a point that has yet to run, which can be filtered and paired but has no figures.
void results_add_planned(Results *results, const Record *record);
// Appends the points of a store.
bool results_load(Results *results, const char *store, BuildChoice choice, Error *err);
// Refuses results from which a damaged file was left out.
bool results_check_whole(const Results *results, Error *err);
// After the last point: fills in the figures that need another row, such as the speed-up.
void results_finish(Results *results);
void results_free(Results *results);
void result_free(Result *result);

// What the repeats of a point share, over all builds, for the caller to free.
char *run_point_name(const Run *run);

// A view lists results that others own. Release it with view_free, never results_free.
void view_add(Results *view, const Result *result);
// Keeps the first of the results that share a run, as points of a sweep can.
void view_drop_duplicates(Results *view);
void view_free(Results *view);

// The relative change of a timed figure, with an interval where both have repeats.
Change result_timed_change(const Result *baseline, const Result *candidate, const char *figure);
// Whether both have the same text under `key` in their rows.
bool results_share(const Result *a, const Result *b, const char *key);
// Whether the setting had no part in the run, as padding has none at draft_length = 0.
bool result_ignores(const Result *result, const char *setting);
// Whether the run is known to have had the setting at another value than its default.
bool result_changes(const Result *result, const char *setting);
// Every setting that any has, as the keys of an object that the caller releases.
json_t *results_setting_names(const Results *results);
