// The settings of a run. docs/experiments.md lists them.
#pragma once

#include "sim/engine/engine.h"
#include "sim/experiment/setting_table.h"

typedef enum { USE_ANY_DEVICE, USE_CPU, USE_CUDA } DeviceChoice;
typedef enum { USE_BEST_DTYPE, USE_FP32, USE_BF16 } DTypeChoice;

typedef struct {
    const char *model, *draft_model, *traces, *output; // NULL where not given
    const char *accept_from, *accept_run;              // likewise
    DeviceChoice device;
    DTypeChoice dtype;
    int repeats;
    double host_overhead_us;
    TraceFilter filter;
    ModelOptions loading;
    EngineOptions engine;
    SpecOptions spec;
} Settings;

extern const SettingTable run_settings;

// For other tables with the same settings.
const char *device_choice_name(int index);
const char *dtype_choice_name(int index);
const char *attention_name(int index);
const char *cache_dtype_name(int index);
const char *query_len_name(int index);
const char *planner_name(int index);
const char *decode_kernel_name(int index);

enum { MAX_REPEATS = 1000, MAX_BATCH_SIZE = 4096, MAX_PAGE_SIZE = 4096 };
#define MAX_SEED 9007199254740991.0 // the largest that every reader of JSON keeps exact
