#include "base/io/writer.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static bool cannot_write(const Writer *writer, Error *err) {
    return error_run(err, "cannot write %s: %s", writer->path, strerror(errno));
}

static bool is_standard_output(const char *path) {
    return string_equals(path, "-") || string_equals(path, "/dev/stdout");
}

bool writer_is_in_place(const char *path) {
    struct stat status;
    return is_standard_output(path) ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

// A file with no name vanishes however its writer dies. Network file systems have none.
static int open_descriptor(Writer *writer, const char *folder) {
    if (is_standard_output(writer->path)) return dup(STDOUT_FILENO);
    if (writer_is_in_place(writer->path)) return open(writer->path, O_WRONLY | O_CLOEXEC);
    file_remove_leftovers(folder, path_name(writer->path));
    writer->temporary = file_temporary_path(writer->path);
    writer->descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    writer->nameless = writer->descriptor >= 0;
    if (writer->nameless) return fcntl(writer->descriptor, F_DUPFD_CLOEXEC, 0);
    return open(writer->temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

static bool give_name(const Writer *writer) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", writer->descriptor);
    unlink(writer->temporary);
    return linkat(AT_FDCWD, path, AT_FDCWD, writer->temporary, AT_SYMLINK_FOLLOW) == 0;
}

bool writer_open(Writer *writer, const char *path, Error *err) {
    if (!*path || folder_exists(path) || string_ends_with(path, "/")) {
        return error_input(err, "the output must be a file's name, not the folder '%s'", path);
    }
    char *folder = path_folder(path);
    if (!folder_create(folder, err)) {
        free(folder);
        return false;
    }
    *writer = (Writer){.path = string_copy(path)};
    int descriptor = open_descriptor(writer, folder);
    free(folder);
    if (descriptor >= 0) {
        writer->file = gzdopen(descriptor, string_ends_with(path, ".gz") ? "wb" : "wT");
        if (writer->file) return true;
        close(descriptor);
    }
    cannot_write(writer, err);
    writer_close(writer);
    return false;
}

bool writer_add(Writer *writer, const char *bytes, size_t length, Error *err) {
    return gzfwrite(bytes, 1, length, writer->file) == length || cannot_write(writer, err);
}

bool writer_finish(Writer *writer, Error *err) {
    int status = gzclose(writer->file);
    writer->file = NULL;
    if (status != Z_OK || (writer->nameless && !give_name(writer)))
        return cannot_write(writer, err);
    return !writer->temporary || file_publish(writer->temporary, writer->path, err);
}

void writer_close(Writer *writer) {
    if (writer->file) gzclose(writer->file);
    if (writer->nameless) close(writer->descriptor);
    if (writer->temporary) unlink(writer->temporary);
    free(writer->temporary);
    free(writer->path);
    *writer = (Writer){0};
}
