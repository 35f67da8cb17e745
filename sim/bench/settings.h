// The settings of `specsim bench`. docs/bench.md lists them.
#pragma once

#include "sim/bench/cell.h"
#include "sim/experiment/run_settings.h"

typedef struct {
    const char *output;
    DeviceChoice device;
    DTypeChoice dtype;
    int repeats;
    Cell cell;
} BenchSettings;

extern const SettingTable bench_settings;
