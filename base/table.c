#include "base/table.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

size_t column_cell_size(ColumnType type) {
    static const size_t sizes[] = {[COLUMN_INT] = sizeof(int32_t),
                                   [COLUMN_REAL] = sizeof(double),
                                   [COLUMN_TEXT] = sizeof(char *)};
    return sizes[type];
}

Column *table_add_column(Table *table, const char *name, ColumnType type, const char *unit) {
    size_t room = table->column_count;
    table->columns = grow(table->columns, &room, room + 1, sizeof(Column));
    Column *column = &table->columns[table->column_count++];
    *column = (Column){.name = string_copy(name), .unit = string_copy(unit), .type = type};
    column->data = allocate(table->capacity, column_cell_size(type));
    return column;
}

size_t table_add_rows(Table *table, size_t count) {
    size_t first = table->rows;
    table->rows += count;
    if (table->rows <= table->capacity) return first;
    size_t larger = table->rows > 2 * table->capacity ? table->rows : 2 * table->capacity;
    for (size_t i = 0; i < table->column_count; i++) {
        Column *column = &table->columns[i];
        size_t room = table->capacity;
        column->data = grow(column->data, &room, larger, column_cell_size(column->type));
    }
    table->capacity = larger;
    return first;
}

// Copies one cell; `value` points to an int32_t, a double or a string pointer.
static void set_cell(Column *column, size_t row, const void *value) {
    size_t size = column_cell_size(column->type);
    memcpy((char *)column->data + row * size, value, size);
    if (column->type == COLUMN_TEXT && column->texts[row]) {
        column->texts[row] = string_copy(column->texts[row]);
    }
}

void table_free(Table *table) {
    for (size_t i = 0; i < table->column_count; i++) {
        Column *column = &table->columns[i];
        for (size_t row = 0; column->type == COLUMN_TEXT && row < table->rows; row++) {
            free(column->texts[row]);
        }
        free(column->data);
        free(column->name);
        free(column->unit);
    }
    free(table->columns);
    free(table->name);
    *table = (Table){0};
}

Column *table_column(const Table *table, const char *name) {
    for (size_t i = 0; table && i < table->column_count; i++) {
        if (string_equals(table->columns[i].name, name)) return &table->columns[i];
    }
    return NULL;
}

static void *cells(const Table *table, const char *name, ColumnType type) {
    const Column *column = table_column(table, name);
    return column && column->type == type ? column->data : NULL;
}

int32_t *table_ints(const Table *table, const char *name) {
    return cells(table, name, COLUMN_INT);
}

double *table_reals(const Table *table, const char *name) {
    return cells(table, name, COLUMN_REAL);
}

char **table_texts(const Table *table, const char *name) {
    return cells(table, name, COLUMN_TEXT);
}

void table_init(Table *table, const Schema *schema) {
    *table = (Table){.name = string_copy(schema->name)};
    for (size_t i = 0; i < schema->field_count; i++) {
        const Field *field = &schema->fields[i];
        table_add_column(table, field->name, field->type, field->unit);
    }
}

void table_append(Table *table, const Schema *schema, const void *row) {
    size_t index = table_add_rows(table, 1);
    for (size_t i = 0; i < schema->field_count; i++) {
        set_cell(&table->columns[i], index, (const char *)row + schema->fields[i].offset);
    }
}

double column_number(const Column *column, size_t row) {
    if (!column || column->type == COLUMN_TEXT) return NAN;
    return column->type == COLUMN_INT ? column->ints[row] : column->reals[row];
}
