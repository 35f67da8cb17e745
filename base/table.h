// A named table of typed columns with units. It owns all its strings; a zeroed one is empty.
#pragma once

#include "base/portable.h"

typedef enum { COLUMN_INT, COLUMN_REAL, COLUMN_TEXT } ColumnType;

typedef struct {
    char *name, *unit; // the unit is "" for names and indices
    ColumnType type;
    union {
        void *data;
        int32_t *ints;
        double *reals;
        char **texts; // NULL reads as ""
    };
} Column;

typedef struct {
    char *name;
    Column *columns;
    size_t column_count, rows, capacity;
} Table;

size_t column_cell_size(ColumnType type);
// Its cells start as zero. The result is valid until the next column is added.
Column *table_add_column(Table *table, const char *name, ColumnType type, const char *unit);
// Appends zeroed rows, which moves the cells, and returns the index of the first.
size_t table_add_rows(Table *table, size_t count);
void table_free(Table *table);

// NULL where the table is NULL, or has no such column of that type.
Column *table_column(const Table *table, const char *name);
int32_t *table_ints(const Table *table, const char *name);
double *table_reals(const Table *table, const char *name);
char **table_texts(const Table *table, const char *name);
// A cell of a numeric column of either type; NAN if the column is NULL or text.
double column_number(const Column *column, size_t row);

// Ties a column to a struct's member (int32_t, double or const char *), so that a row is a struct.
typedef struct {
    const char *name, *unit;
    ColumnType type;
    size_t offset;
} Field;

#define FIELD(Row, member, field_unit)                                                               \
    {                                                                                                \
        .name = #member, .unit = (field_unit), .offset = offsetof(Row, member),                    \
        .type = _Generic(((Row *)0)->member, int32_t                                               \
                         : COLUMN_INT, double                                                      \
                         : COLUMN_REAL, const char *                                               \
                         : COLUMN_TEXT) \
    }

typedef struct {
    const char *name;
    const Field *fields;
    size_t field_count;
} Schema;

void table_init(Table *table, const Schema *schema);
void table_append(Table *table, const Schema *schema, const void *row);
