// What the commands that take settings share.
#pragma once

#include "sim/cli/command.h"
#include "sim/experiment/resources.h"
#include "sim/experiment/sweep_plan.h"

#define SET_FLAG                                                                                   \
    { .name = "set", .value = "NAME=VALUE", .repeatable = true, .help = "replace a setting" }

// Reads the ini, if `ini_path` is not NULL, then applies --model, --traces and each --set, where
// the command has those flags. The sweep needs sweep_free either way.
bool sweep_from_arguments(Sweep *sweep, const SettingTable *table, const char *ini_path,
                          const Arguments *arguments, Error *err);
bool sweep_apply_arguments(Sweep *sweep, const Arguments *arguments, Error *err);

// Every setting, for Command.more_help.
void help_settings(const SettingTable *table, Text *out);

// For Job.progress: shows the bar with this label.
Progress progress_bar(const char *label);

// The whole of `run` or `bench`, whose first operand is the ini. `bench` is the resources that the
// study uses; it is given the shard and closed.
Status run_experiment(const Arguments *arguments, const Study *study, Resources *resources,
                      Error *err);
extern const Flag experiment_flags[4];

// --dry-run: lists the points with their state and memory.
Status list_plan(SweepPlan *plan, bool json, Error *err);
