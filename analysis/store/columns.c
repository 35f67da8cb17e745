// The datasets of hdf5.h. Each is under a checksum: a small one lies in its object's header, a
// large one in Fletcher-32 chunks, and text has a fixed width so as to stay out of the heap.
#include "analysis/store/hdf5.h"

#include "base/text.h"

#include <string.h>

enum { MAX_COMPACT_BYTES = 8 << 10, CHUNK_BYTES = 512 << 10, DEFLATE_LEVEL = 1 };

static hid_t text_type(size_t width) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, width);
    H5Tset_cset(type, H5T_CSET_UTF8);
    H5Tset_strpad(type, H5T_STR_NULLPAD);
    return type;
}

static hid_t number_type(ColumnType type) {
    return type == COLUMN_INT ? H5T_NATIVE_INT32 : H5T_NATIVE_DOUBLE;
}

static hid_t layout_properties(hsize_t rows, size_t cell_size) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    if (rows == 0) return creation;
    if (rows * cell_size <= MAX_COMPACT_BYTES) {
        H5Pset_layout(creation, H5D_COMPACT);
        return creation;
    }
    hsize_t chunk = CHUNK_BYTES / cell_size + 1;
    H5Pset_chunk(creation, 1, chunk < rows ? &chunk : &rows);
    if (rows > 1) {
        H5Pset_shuffle(creation);
        H5Pset_deflate(creation, DEFLATE_LEVEL);
    }
    H5Pset_fletcher32(creation);
    return creation;
}

static bool write_cells(hid_t parent, const char *name, hid_t type, hsize_t rows, const void *cells,
                        const char *unit) {
    hid_t space = H5Screate_simple(1, &rows, NULL);
    hid_t creation = layout_properties(rows, H5Tget_size(type));
    hid_t dataset = H5Dcreate2(parent, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    json_t *unit_text = json_string(unit);
    bool ok = dataset >= 0 && hdf5_write_attribute(dataset, "unit", unit_text) &&
              (rows == 0 || H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, cells) >= 0);
    json_decref(unit_text);
    hdf5_close(creation);
    hdf5_close(space);
    return hdf5_close(dataset) && ok;
}

static bool write_texts(hid_t parent, const Column *column, size_t rows) {
    size_t width = 1;
    for (size_t row = 0; row < rows; row++) {
        const char *text = column->texts[row];
        if (text && strlen(text) > width) width = strlen(text);
    }
    Error unused;
    char *cells = try_allocate(rows + 1, width, &unused);
    if (!cells) return false;
    for (size_t row = 0; row < rows; row++) {
        const char *text = column->texts[row];
        if (text) memcpy(cells + row * width, text, strnlen(text, width));
    }
    hid_t type = text_type(width);
    bool ok = write_cells(parent, column->name, type, rows, cells, column->unit);
    hdf5_close(type);
    free(cells);
    return ok;
}

bool hdf5_write_text(hid_t parent, const char *name, const char *text) {
    Column column = {.name = (char *)name, .unit = "", .texts = (char **)&text};
    return write_texts(parent, &column, 1);
}

bool hdf5_write_table(hid_t parent, const Table *table) {
    hid_t group = hdf5_create_group(parent, table->name);
    bool ok = group >= 0;
    for (size_t i = 0; ok && i < table->column_count; i++) {
        const Column *column = &table->columns[i];
        ok = column->type == COLUMN_TEXT
                 ? write_texts(group, column, table->rows)
                 : write_cells(group, column->name, number_type(column->type), table->rows,
                               column->data, column->unit);
    }
    return hdf5_close(group) && ok;
}

static bool read_texts(hid_t dataset, size_t rows, char **texts) {
    hid_t type = H5Dget_type(dataset);
    size_t width = H5Tget_size(type);
    Error unused;
    bool fixed = H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0;
    char *cells = fixed ? try_allocate(rows, width, &unused) : NULL;
    bool ok = cells && H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, cells) >= 0;
    for (size_t row = 0; ok && row < rows; row++) {
        Text text = {0};
        text_append_bytes(&text, cells + row * width, strnlen(cells + row * width, width));
        texts[row] = text_take(&text);
    }
    free(cells);
    hdf5_close(type);
    return ok;
}

static hssize_t row_count(hid_t dataset) {
    hid_t space = H5Dget_space(dataset);
    hssize_t rows = H5Sget_simple_extent_npoints(space);
    hdf5_close(space);
    return rows;
}

char *hdf5_read_text(hid_t parent, const char *name) {
    hid_t dataset = H5Dopen2(parent, name, H5P_DEFAULT);
    char *text = NULL;
    if (row_count(dataset) == 1) read_texts(dataset, 1, &text);
    hdf5_close(dataset);
    return text;
}

static ColumnType stored_type(hid_t dataset) {
    hid_t type = H5Dget_type(dataset);
    H5T_class_t class = H5Tget_class(type);
    hdf5_close(type);
    if (class == H5T_STRING) return COLUMN_TEXT;
    return class == H5T_INTEGER ? COLUMN_INT : COLUMN_REAL;
}

static char *stored_unit(hid_t dataset) {
    hid_t attribute = H5Aopen(dataset, "unit", H5P_DEFAULT);
    hid_t type = H5Aget_type(attribute);
    hid_t space = H5Aget_space(attribute);
    char *stored = NULL;
    if (H5Tis_variable_str(type) > 0 && H5Sget_simple_extent_npoints(space) == 1) {
        H5Aread(attribute, type, &stored);
    }
    char *unit = string_copy(stored ? stored : "");
    H5free_memory(stored);
    hdf5_close(space);
    hdf5_close(type);
    hdf5_close(attribute);
    return unit;
}

static bool read_column(hid_t dataset, const char *name, Table *table) {
    hssize_t rows = row_count(dataset);
    if (rows < 0 || rows > INT32_MAX) return false;
    if (table->column_count == 0) table_add_rows(table, (size_t)rows);
    if ((size_t)rows != table->rows) return false;
    char *unit = stored_unit(dataset);
    Column *column = table_add_column(table, name, stored_type(dataset), unit);
    free(unit);
    if (rows == 0) return true;
    if (column->type == COLUMN_TEXT) return read_texts(dataset, table->rows, column->texts);
    return H5Dread(dataset, number_type(column->type), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                   column->data) >= 0;
}

bool hdf5_read_table(hid_t parent, const char *name, Table *table) {
    table->name = string_copy(name);
    hid_t group = H5Gopen2(parent, name, H5P_DEFAULT);
    json_t *names = hdf5_member_names(group, ".");
    bool ok = names != NULL;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const char *column_name = json_string_value(json_array_get(names, i));
        hid_t dataset = H5Dopen2(group, column_name, H5P_DEFAULT);
        ok = read_column(dataset, column_name, table);
        hdf5_close(dataset);
    }
    json_decref(names);
    hdf5_close(group);
    return ok;
}
