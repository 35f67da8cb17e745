// Reads back what commands wrote. The results stay valid to the end of the test.
#pragma once

#include "base/json.h"

const char *read_whole(const char *path);
// An array with an object for each line after the heading. Numbers are numbers; empty cells are
// absent.
const json_t *parse_csv(const char *text);
// The only one of the rows that meets the conditions, which are as in --where.
const json_t *find_row(const json_t *rows, const char *conditions);
