#include "analysis/store/run_file.h"

#include "analysis/stats/summary.h"
#include "analysis/store/seal.h"
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

bool write_format_version(hid_t file) {
    json_t *version = json_integer(STORE_FORMAT);
    bool ok = hdf5_write_attribute(file, "format_version", version);
    json_decref(version);
    return ok;
}

static json_t *make_header(const Record *record) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    json_t *identity = json_copy(record->identity);
    json_put_real(identity, "stored_unix_s", (double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
    return json_pack("{so sO sO sO so}", "identity", identity, "settings", record->settings,
                     "provenance", record->provenance, "facts", record->facts, "summary",
                     summarise(record));
}

// The attributes are for people and h5py. One JSON text repeats them, being ten times faster to
// read.
static bool write_header(hid_t file, const Record *record) {
    json_t *header = make_header(record);
    char *text = json_dumps(header, JSON_COMPACT);
    bool ok = text && hdf5_write_text(file, "header", text);
    const char *name;
    json_t *members;
    json_object_foreach(header, name, members) {
        ok = ok && hdf5_write_attributes(file, name, members);
    }
    free(text);
    json_decref(header);
    return ok;
}

static bool write_tables(hid_t file, const Record *record) {
    hid_t tables = hdf5_create_group(file, "tables");
    bool ok = tables >= 0;
    for (size_t i = 0; ok && i < record->table_count; i++) {
        ok = hdf5_write_table(tables, &record->tables[i]);
    }
    return hdf5_close(tables) && ok;
}

static bool write_sealed(const char *path, const FileImage *image, Error *err) {
    char *bytes = try_allocate(SEAL_BYTES + image->size, 1, err);
    if (!bytes) return false;
    seal_format(bytes, digest_of(image->bytes, image->size));
    memcpy(bytes + SEAL_BYTES, image->bytes, image->size);
    bool ok = file_write(path, bytes, SEAL_BYTES + image->size, err);
    free(bytes);
    return ok;
}

// The file is built in memory, so that a full disk is an ordinary error and never HDF5's.
bool run_file_write(const char *path, const Record *record, Error *err) {
    FileImage image = {0};
    hid_t file = hdf5_create_image(&image);
    bool built =
        write_format_version(file) && write_header(file, record) && write_tables(file, record);
    bool ok = hdf5_close_image(file, &image) && built
                  ? write_sealed(path, &image, err)
                  : error_run(err, "cannot write %s: HDF5 could not lay out the run", path);
    free(image.bytes);
    return ok;
}

static FileState refuse(hid_t *file, FileState state) {
    hdf5_close(*file);
    *file = H5I_INVALID_HID;
    return state;
}

FileState store_file_open(const char *path, hid_t *file, Error *err) {
    *file = hdf5_open(path);
    int64_t version = 0;
    if (*file < 0) {
        error_set(err, ERROR_INPUT, "%s: %s", path,
                  access(path, R_OK) == 0 ? "damaged, or not an HDF5 file" : strerror(errno));
        return FILE_DAMAGED;
    }
    if (!hdf5_read_integer(*file, "format_version", &version) || version < 1) {
        error_set(err, ERROR_INPUT, "%s: damaged, or not specsim's: it has no format version",
                  path);
        return refuse(file, FILE_DAMAGED);
    }
    if (version <= STORE_FORMAT) return FILE_WHOLE;
    error_set(err, ERROR_INPUT,
              "%s: written in store format version %lld, but this specsim reads up to version %d; "
              "use a newer specsim",
              path, (long long)version, STORE_FORMAT);
    return refuse(file, FILE_TOO_NEW);
}

FileState store_file_open_checked(const char *path, hid_t *file, Error *err) {
    FileState state = store_file_open(path, file, err);
    if (state != FILE_WHOLE || seal_is_intact(path)) return state;
    error_set(err, ERROR_INPUT, "%s: damaged: its contents do not match its checksum", path);
    return refuse(file, FILE_DAMAGED);
}

static json_t *take_group(const json_t *header, const char *name) {
    json_t *group = json_object_get(header, name);
    return json_is_object(group) ? json_incref(group) : NULL;
}

bool run_read_header(hid_t file, const char *path, const char *group, Run *run, Error *err) {
    char *name = path_join(group, "header");
    char *text = hdf5_read_text(file, name);
    json_t *header = text ? json_loads(text, 0, NULL) : NULL;
    *run = (Run){.identity = take_group(header, "identity"),
                 .settings = take_group(header, "settings"),
                 .provenance = take_group(header, "provenance"),
                 .facts = take_group(header, "facts"),
                 .summary = take_group(header, "summary"),
                 .file = string_copy(path),
                 .group = string_copy(group)};
    bool ok = run->identity && run->settings && run->provenance && run->facts && run->summary;
    if (!ok) {
        error_set(err, ERROR_INPUT, "%s: damaged: %s cannot be read", path, name);
        run_free(run);
    }
    json_decref(header);
    free(text);
    free(name);
    return ok;
}

static bool read_tables(hid_t group, Record *record) {
    json_t *names = hdf5_member_names(group, ".");
    bool ok = names && json_array_size(names) <= MAX_RECORD_TABLES;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        ok = hdf5_read_table(group, json_string_value(json_array_get(names, i)),
                             &record->tables[record->table_count++]);
    }
    json_decref(names);
    return ok;
}

bool run_read(const Run *run, Record *record, Error *err) {
    *record = (Record){0};
    hid_t file;
    // Listing the run checked its file, which may be a large merge.
    if (store_file_open(run->file, &file, err) != FILE_WHOLE) return false;
    *record = (Record){.identity = json_deep_copy(run->identity),
                       .settings = json_deep_copy(run->settings),
                       .provenance = json_deep_copy(run->provenance),
                       .facts = json_deep_copy(run->facts)};
    char *name = path_join(run->group, "tables");
    hid_t group = H5Gopen2(file, name, H5P_DEFAULT);
    bool ok = read_tables(group, record);
    if (!ok) {
        error_set(err, ERROR_INPUT, "%s: damaged: %s cannot be read", run->file, name);
        record_free(record);
    }
    hdf5_close(group);
    hdf5_close(file);
    free(name);
    return ok;
}

void run_free(Run *run) {
    json_decref(run->identity);
    json_decref(run->settings);
    json_decref(run->provenance);
    json_decref(run->facts);
    json_decref(run->summary);
    free(run->file);
    free(run->group);
    *run = (Run){0};
}

static int is_run_file(const struct dirent *entry) {
    return entry->d_name[0] != '.' && string_ends_with(entry->d_name, ".h5");
}

json_t *run_file_paths(const char *folder, Error *err) {
    char *runs = path_join(folder, RUNS_FOLDER);
    struct dirent **entries = NULL;
    int count = scandir(runs, &entries, is_run_file, alphasort);
    if (count < 0) error_set(err, ERROR_INPUT, "%s: %s", runs, strerror(errno));
    json_t *paths = count < 0 ? NULL : json_array();
    for (int i = 0; i < count; i++) {
        char *path = path_join(runs, entries[i]->d_name);
        json_array_append_new(paths, json_string_nocheck(path)); // a path need not be UTF-8
        free(path);
        free(entries[i]);
    }
    free(entries);
    free(runs);
    return paths;
}

char *run_file_path(const char *folder, const char *id) {
    char *name = string_format(RUNS_FOLDER "/%s.h5", id);
    char *path = path_join(folder, name);
    free(name);
    return path;
}
