// Files and paths. Errors name the path. Returned strings are the caller's to free.
#pragma once

#include "base/text.h"

bool file_exists(const char *path);
bool folder_exists(const char *path);
bool file_starts_with(const char *path, const char *start); // false if it cannot be read
// Appends the whole file to `text`; one above `limit` bytes is refused.
bool file_read(const char *path, size_t limit, Text *text, Error *err);
bool folder_create(const char *path, Error *err); // with its parents

// A reader sees the old file or the whole new one, even after a crash.
bool file_write(const char *path, const void *data, size_t size, Error *err);
// The same in two steps, for writers that stream: fill file_temporary_path(path), then publish it.
// The name is hidden, and unique across the hosts of a shared file system.
char *file_temporary_path(const char *path);
bool file_publish(const char *temporary, const char *path, Error *err); // removes it on failure
// Removes the temporary files that killed writers left of files whose names end with `ending`.
void file_remove_leftovers(const char *folder, const char *ending);

char *path_join(const char *folder, const char *name);
char *path_folder(const char *path); // "." where there is none
const char *path_name(const char *path);
// Expands a leading ~, and takes a relative path from `folder`.
char *path_resolve(const char *folder, const char *path);
