// Which figures the tables of a report show, and how.
#pragma once

#include "base/json.h"

typedef struct {
    const char *figure, *heading;
    double scale;
    int decimals;
    const char *suffix;
    bool with_interval;
    bool (*is_shown)(const json_t *rows); // NULL: wherever a row has it
} Shown;

// A table has the rows that hold its first figure.
typedef struct {
    const Shown *columns;
    size_t count;
    bool by_position, timed;
} Section;

const Section *section_at(size_t index); // NULL after the last
extern const Section kernel_section;

// Whether some row has the figure, with a value above `above`.
bool any_has(const json_t *rows, const char *figure, double above);
bool any_row(const json_t *rows, bool (*holds)(const json_t *row));
