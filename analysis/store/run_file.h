// The layout of one run, in a file of its own or in a group of results.h5. See docs/store.md.
#pragma once

#include "analysis/store/hdf5.h"
#include "analysis/store/store.h"

#define RUNS_FOLDER "runs"
#define MERGED_FILE "results.h5"
#define MERGED_GROUP "runs"

typedef enum { FILE_WHOLE, FILE_DAMAGED, FILE_TOO_NEW } FileState;

bool run_file_write(const char *path, const Record *record, Error *err);
bool write_format_version(hid_t file);

// Checks the format version only. `*file` is open if the result is FILE_WHOLE.
FileState store_file_open(const char *path, hid_t *file, Error *err);
// Also checks every byte of the file against the checksum that it starts with.
FileState store_file_open_checked(const char *path, hid_t *file, Error *err);

// Refuses a store in which any file is of a newer format.
bool store_check_format(const char *folder, Error *err);

// `group` is "/" in a run's own file.
bool run_read_header(hid_t file, const char *path, const char *group, Run *run, Error *err);

char *run_file_path(const char *folder, const char *id); // the caller's to free
// The paths of a store's run files, sorted; NULL and an error if the folder cannot be read.
json_t *run_file_paths(const char *folder, Error *err);
