// Which run, or which of its categories, fills each cell of a chosen table.
#pragma once

#include "analysis/report/chosen.h"

#define OVERALL "overall"

// Each member is the grid's to release.
typedef struct {
    json_t *rows;    // of every cell
    json_t *fields;  // its keys tell the lines apart
    json_t *figures; // an array of names: the columns of each group
    json_t *groups;  // the pivot's values, by their text; without a pivot, one called ""
    json_t *lines;   // an array of objects: `keys`, the fields' values, and `cells`, rows by group
    const char *pivot; // the rows' field, or NULL
} Grid;

bool grid_make(Grid *grid, const Results *results, const TableChoice *choice, Error *err);
void grid_free(Grid *grid);
