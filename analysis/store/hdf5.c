#include "analysis/store/hdf5.h"

#include "base/text.h"

#include <string.h>

enum { MEMORY_FILE_INCREMENT = 1 << 20, MAX_COMPACT_ATTRIBUTES = 1024 };

static hid_t access_properties(void) {
    static bool started;
    if (!started) {
        H5dont_atexit(); // its handler crashes on a file that could not be flushed
        H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
        started = true;
    }
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    // The oldest layout whose metadata has checksums, which every reader since 2008 opens.
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_LATEST);
#if H5_VERSION_GE(1, 10, 7) && !(H5_VERS_MINOR == 12 && H5_VERS_RELEASE == 0)
    // Published files never change, and cluster file systems often have no locks.
    H5Pset_file_locking(access, false, true);
#endif
    return access;
}

hid_t hdf5_open(const char *path) {
    hid_t access = access_properties();
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, access);
    hdf5_close(access);
    return file;
}

static hid_t create_with(const char *path, hid_t access, size_t user_block) {
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_userblock(creation, user_block);
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, creation, access);
    hdf5_close(creation);
    hdf5_close(access);
    return file;
}

hid_t hdf5_create(const char *path, size_t user_block) {
    return create_with(path, access_properties(), user_block);
}

static herr_t keep_image(void *bytes, H5FD_file_image_op_t operation, void *image) {
    if (operation == H5FD_FILE_IMAGE_OP_FILE_CLOSE) {
        ((FileImage *)image)->bytes = bytes;
    } else {
        free(bytes);
    }
    return 0;
}

static void *resize_image(void *bytes, size_t size, H5FD_file_image_op_t operation, void *image) {
    (void)operation, (void)image;
    return realloc(bytes, size);
}

static void *share_image(void *image) {
    return image;
}

static herr_t release_nothing(void *image) {
    (void)image;
    return 0;
}

// The bytes are caught as the file closes, because H5Fget_file_image in HDF5 1.10 gives a
// superblock with a wrong checksum.
hid_t hdf5_create_image(FileImage *image) {
    hid_t access = access_properties();
    H5Pset_fapl_core(access, MEMORY_FILE_INCREMENT, false);
    H5Pset_file_image_callbacks(access,
                                &(H5FD_file_image_callbacks_t){.image_realloc = resize_image,
                                                               .image_free = keep_image,
                                                               .udata_copy = share_image,
                                                               .udata_free = release_nothing,
                                                               .udata = image});
    return create_with("specsim run in memory", access, 0);
}

bool hdf5_close_image(hid_t file, FileImage *image) {
    ssize_t size = H5Fflush(file, H5F_SCOPE_GLOBAL) >= 0 ? H5Fget_file_image(file, NULL, 0) : -1;
    image->size = size > 0 ? (size_t)size : 0;
    return hdf5_close(file) && image->size > 0 && image->bytes;
}

hid_t hdf5_create_group(hid_t parent, const char *name) {
    hid_t creation = H5Pcreate(H5P_GROUP_CREATE);
    H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    // H5Ocopy in HDF5 1.10 is unreliable on attributes that have moved to dense storage.
    H5Pset_attr_phase_change(creation, MAX_COMPACT_ATTRIBUTES, MAX_COMPACT_ATTRIBUTES);
    hid_t group = H5Gcreate2(parent, name, H5P_DEFAULT, creation, H5P_DEFAULT);
    hdf5_close(creation);
    return group;
}

bool hdf5_close(hid_t object) {
    return object >= 0 && H5Idec_ref(object) >= 0;
}

// A `count` of 0 writes a scalar.
static bool write_values(hid_t object, const char *name, hid_t type, hsize_t count,
                         const void *values) {
    hid_t space = count ? H5Screate_simple(1, &count, NULL) : H5Screate(H5S_SCALAR);
    hid_t attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = attribute >= 0 && H5Awrite(attribute, type, values) >= 0;
    hdf5_close(space);
    return hdf5_close(attribute) && written;
}

// Of variable length, which h5py reads as str.
static bool write_string(hid_t object, const char *name, const char *string) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    bool ok = write_values(object, name, type, 0, &string);
    hdf5_close(type);
    return ok;
}

static bool write_numbers(hid_t object, const char *name, const json_t *list) {
    size_t count = json_array_size(list);
    double *numbers = NEW(double, count);
    for (size_t i = 0; i < count; i++) numbers[i] = json_number_value(json_array_get(list, i));
    bool ok = write_values(object, name, H5T_NATIVE_DOUBLE, count, numbers);
    free(numbers);
    return ok;
}

bool hdf5_write_attribute(hid_t object, const char *name, const json_t *value) {
    if (json_is_string(value)) return write_string(object, name, json_string_value(value));
    if (json_is_real(value)) {
        return write_values(object, name, H5T_NATIVE_DOUBLE, 0, &(double){json_real_value(value)});
    }
    if (json_is_integer(value) || json_is_boolean(value)) {
        int64_t number = json_is_true(value) ? 1 : json_integer_value(value);
        return write_values(object, name, H5T_NATIVE_INT64, 0, &number);
    }
    return !json_is_number(json_array_get(value, 0)) || write_numbers(object, name, value);
}

bool hdf5_write_attributes(hid_t parent, const char *group_name, const json_t *members) {
    hid_t group = hdf5_create_group(parent, group_name);
    bool ok = group >= 0;
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)members, name, value) {
        ok = ok && hdf5_write_attribute(group, name, value);
    }
    return hdf5_close(group) && ok;
}

bool hdf5_read_integer(hid_t object, const char *name, int64_t *value) {
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    hid_t space = H5Aget_space(attribute);
    bool ok = H5Sget_simple_extent_npoints(space) == 1 &&
              H5Aread(attribute, H5T_NATIVE_INT64, value) >= 0;
    hdf5_close(space);
    hdf5_close(attribute);
    return ok;
}

static herr_t collect_name(hid_t group, const char *name, const H5L_info_t *info, void *names) {
    (void)group, (void)info;
    return json_array_append_new(names, json_string(name));
}

json_t *hdf5_member_names(hid_t parent, const char *group_name) {
    json_t *names = json_array();
    if (H5Literate_by_name(parent, group_name, H5_INDEX_CRT_ORDER, H5_ITER_INC, NULL, collect_name,
                           names, H5P_DEFAULT) >= 0) {
        return names;
    }
    json_decref(names);
    return NULL;
}
