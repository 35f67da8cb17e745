// A sweep's points, resolved and keyed, and the work that is left for this process.
#pragma once

#include "sim/experiment/shard.h"
#include "sim/experiment/study.h"
#include "sim/experiment/sweep.h"

typedef struct {
    Point point;
    Digest pairing_key, run_key;
    const char *output;
    int repeats;
    size_t group;      // its index in SweepPlan.groups; meaningless for a skipped point
    size_t twin;       // the first point with the same runs, which does them; often itself
    int needed;        // the repeats that it does, for itself and its twins
    bool *pending;     // [needed] this process has yet to compute the repeat
    MemoryPlan memory; // of a point with work left
} PlannedPoint;

// The distinct points of one family. Shards take whole groups.
typedef struct {
    size_t *members;
    size_t count, capacity;
} Group;

typedef struct {
    const Sweep *sweep;
    const Study *study;
    Shard shard;
    PlannedPoint *points; // in the sweep's order
    size_t count;
    Group *groups; // in the order of work
    size_t group_count, group_capacity;
    int most_repeats;
    Text damaged; // warnings: a line for each file of the stores that cannot be used as it is
} SweepPlan;

// Writes nothing. Fails if every point is skipped.
bool plan_make(SweepPlan *plan, const Sweep *sweep, const Study *study, Shard shard, Error *err);
void plan_free(SweepPlan *plan); // safe on a zeroed plan

bool plan_owns(const SweepPlan *plan, const PlannedPoint *point); // false for a skipped point
size_t planned_pending_runs(const PlannedPoint *point);
Digest planned_run_id(const PlannedPoint *point, int repeat);
// Fills in the record's identity, settings and provenance.
void plan_describe_run(const SweepPlan *plan, const PlannedPoint *point, int repeat,
                       Record *record);
// Appends a line for each setting that was changed from its default, but applies to no point.
void plan_list_idle_settings(const SweepPlan *plan, Text *out);
// Fills point->memory, or refuses the point.
bool plan_check_point(const SweepPlan *plan, PlannedPoint *point, Error *err);
bool plan_check_expectations(const SweepPlan *plan, Error *err); // and the names in [report]
// Checks the expectations, and every point with work left.
bool plan_check(SweepPlan *plan, Error *err);
// Puts the ini and the point's values before the message.
bool plan_place_error(const SweepPlan *plan, const Point *point, Error *err);
