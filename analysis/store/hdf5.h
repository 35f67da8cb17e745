// Attributes, columns and tables in HDF5. Only the store uses this. A negative hid_t is a failure.
#pragma once

#include "base/json.h"
#include "base/table.h"

#include <hdf5.h>

hid_t hdf5_open(const char *path);
hid_t hdf5_create(const char *path, size_t user_block); // its size in bytes
hid_t hdf5_create_group(hid_t parent, const char *name);
// Closes an object of any kind, and takes a failed one. False if it failed or could not be flushed.
bool hdf5_close(hid_t object);

// A file in memory. Closing it leaves `size` bytes in `bytes`, which the caller frees.
typedef struct {
    char *bytes;
    size_t size;
} FileImage;

hid_t hdf5_create_image(FileImage *image);
bool hdf5_close_image(hid_t file, FileImage *image);

bool hdf5_write_attribute(hid_t object, const char *name, const json_t *value);
// One attribute for each member that is a number, text or a list of numbers.
bool hdf5_write_attributes(hid_t parent, const char *group_name, const json_t *members);
bool hdf5_read_integer(hid_t object, const char *name, int64_t *value);

// A dataset of one string. The result is the caller's to free, and NULL on failure.
bool hdf5_write_text(hid_t parent, const char *name, const char *text);
char *hdf5_read_text(hid_t parent, const char *name);

// A group with one dataset per column. Reading fills a zeroed table, which the caller frees.
bool hdf5_write_table(hid_t parent, const Table *table);
bool hdf5_read_table(hid_t parent, const char *name, Table *table);

// The names in a group made by hdf5_create_group, in the order written; NULL on failure.
json_t *hdf5_member_names(hid_t parent, const char *group_name);
