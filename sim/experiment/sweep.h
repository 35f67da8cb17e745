// An experiment: the values of every setting, whose product gives the points, and what is expected
// of the results. It serves any table of settings.
#pragma once

#include "analysis/expect/expect.h"
#include "analysis/report/chosen.h"
#include "analysis/report/filter.h"
#include "sim/experiment/setting_table.h"

enum { MAX_SWEEP_RUNS = 50000 }; // points times repeats

typedef struct {
    const Setting *setting;
    json_t *values; // an array, never empty
    int line;       // in the ini, or 0
    bool replaced;  // by sweep_set or sweep_put
} SweepAxis;

// A line of the [skip] section.
typedef struct {
    Filter points;
    char *reason;
} SweepSkip;

typedef struct {
    const SettingTable *table;
    SweepAxis *axes; // one for each setting, in the order in which they were given; the first
                     // varies slowest
    size_t given;
    char *ini_path, *ini_name, *ini_text; // NULL without an ini
    SweepSkip *skips;
    size_t skip_count, skip_capacity;
    Expectations expectations;
    json_t *report_columns; // of the [report] section; NULL without one
    char *report_pivot;
} Sweep;

void sweep_init(Sweep *sweep, const SettingTable *table); // with every default
void sweep_free(Sweep *sweep);                            // safe on a zeroed sweep

// Names the ini without reading it, so that replacements can come first: the file's own value of a
// setting that was replaced is not looked at, and may be a path that does not exist here.
void sweep_name_ini(Sweep *sweep, const char *ini_path);
// Without an `output`, it is results/<ini name>.
bool sweep_read(Sweep *sweep, const char *ini_path, Error *err);
// The same for a file that was read already, by ini_read_text.
bool sweep_parse(Sweep *sweep, const char *ini_path, const char *text, Error *err);
// These replace a setting's values. An input is sought from the working directory, then beside the
// ini. sweep_set takes "name=value" or "name=list", and sweep_put one value, with no quoting.
bool sweep_set(Sweep *sweep, const char *assignment, Error *err);
bool sweep_put(Sweep *sweep, const char *name, const char *value, Error *err);

const SweepAxis *sweep_axis(const Sweep *sweep, const char *name); // NULL for an unknown name
// The number of points; anything above MAX_SWEEP_RUNS reads as one more than that.
size_t sweep_size(const Sweep *sweep);
// A new object with every setting, in the table's order.
json_t *sweep_point(const Sweep *sweep, size_t index);
// Why the ini leaves this point out, or NULL. The sweep owns the text.
const char *sweep_skips(const Sweep *sweep, const json_t *point);
// The only point, or NULL and an error that names a setting with several values.
json_t *sweep_only_point(const Sweep *sweep, Error *err);
// The index of the point to visit at `step`, so that costly settings change least often.
size_t sweep_visit(const Sweep *sweep, size_t step);
// "draft_length=3 padding=padded": the point's values on the axes that vary.
void sweep_append_label(const Sweep *sweep, const json_t *point, Text *out);

static inline TableChoice sweep_table(const Sweep *sweep) {
    return (TableChoice){.columns = sweep->report_columns, .pivot = sweep->report_pivot};
}
