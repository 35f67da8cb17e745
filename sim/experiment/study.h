// What a kind of experiment gives the runner, which does the rest: keys, shards, resume and store.
// Its table must have the settings `output`, and may have `repeats`.
#pragma once

#include "sim/engine/engine.h"
#include "sim/experiment/setting_table.h"

typedef struct {
    json_t *settings;   // every value; `resolve` replaces words such as auto by what they mean here
    json_t *contents;   // by setting, what stands for a path in the keys: a hash of the contents
    json_t *provenance; // see provenance_add_device; the runner adds build and host
    const char *kind;   // replay, scan, live, bench
    const char *skipped; // why these settings make no sense together; a literal
    // Points of one family are computed in one batch. Left empty, it is the pairing key.
    Digest family;
    const char *folder; // optional: what it uses beside the store. Points share no work across two
    bool must_run;      // even if it is stored, because it has yet to leave something there
} Point;

// Distinct points of one family, for one repeat.
typedef struct {
    const Point *const *points;
    size_t count;
    Progress progress;
    // Takes the tables and facts of points[index], in an initialised record that stays the
    // caller's.
    bool (*deliver)(void *context, size_t index, Record *record, Error *err);
    void *context;
} Batch;

typedef struct {
    const SettingTable *table;
    void *context;
    // Completes a point that has only its settings and empty objects. An error refuses the sweep.
    bool (*resolve)(void *context, Point *point, Error *err);
    // Optional. Before any work, for each point that has work left: an error refuses the sweep.
    bool (*check)(void *context, const Point *point, MemoryPlan *memory, Error *err);
    // An error is reported, and the sweep goes on.
    bool (*compute)(void *context, const Batch *batch, Error *err);
} Study;

// Takes over `settings`.
void point_init(Point *point, json_t *settings);
void point_free(Point *point);
// Hashes the settings that apply and matter, with contents in place of paths.
Digest point_pairing_key(const SettingTable *table, const Point *point);
// The same, with the settings that affect only advice.
Digest point_run_key(const SettingTable *table, const Point *point);
// Adds the build, the device and the repeat to a run key.
Digest point_run_id(const Point *point, Digest run_key, int repeat);
// The names of the settings that do not apply or affect nothing, joined by spaces, for the caller
// to free.
char *point_unused_settings(const SettingTable *table, const Point *point);
// Likewise, those that apply and are not at their defaults.
char *point_changed_settings(const SettingTable *table, const Point *point);

void provenance_add_device(json_t *provenance, const DeviceInfo *device);
void provenance_add_program(json_t *provenance);
