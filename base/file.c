#include "base/file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

bool file_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

bool folder_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_starts_with(const char *path, const char *start) {
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    while (*start && getc(file) == (unsigned char)*start) start++;
    fclose(file);
    return !*start;
}

bool file_read(const char *path, size_t limit, Text *text, Error *err) {
    FILE *file = fopen(path, "rb");
    if (!file) return error_input(err, "%s: %s", path, strerror(errno));
    char block[1 << 16];
    size_t total = 0, got;
    text_append(text, "");
    while (total <= limit && (got = fread(block, 1, sizeof block, file)) > 0) {
        text_append_bytes(text, block, got);
        total += got;
    }
    int failure = ferror(file) ? errno : 0;
    fclose(file);
    if (failure) return error_input(err, "%s: %s", path, strerror(failure));
    if (total <= limit) return true;
    return error_input(err, "%s: larger than the limit of %s", path, byte_size((double)limit).text);
}

bool folder_create(const char *path, Error *err) {
    if (folder_exists(path)) return true;
    char *parent = path_folder(path);
    bool ok = string_equals(parent, path) || folder_create(parent, err);
    free(parent);
    if (!ok) return false;
    int failure = mkdir(path, 0777) == 0 ? 0 : errno;
    if (!failure || folder_exists(path)) return true; // another process may have made it
    return error_run(err, "cannot create the folder %s: %s", path, strerror(failure));
}

typedef struct {
    char text[64];
} HostName;

static HostName this_host(void) {
    HostName host = {""};
    gethostname(host.text, sizeof host.text - 1);
    return host;
}

char *file_temporary_path(const char *path) {
    const char *name = path_name(path);
    return string_format("%.*s.%s.%s.%d.tmp", (int)(name - path), path, name, this_host().text,
                         (int)getpid());
}

static bool is_abandoned(int folder, const char *name) {
    // Whether a writer on another host lives cannot be known, but none pauses this long.
    enum { ABANDONED_AFTER_SECONDS = 24 * 60 * 60 };
    const char *end = name + strlen(name) - strlen(".tmp"), *digits = end;
    while (digits > name && isdigit((unsigned char)digits[-1])) digits--;
    struct stat status;
    if (digits == end || digits[-1] != '.' || fstatat(folder, name, &status, 0) != 0) return false;
    char *of_this_host = string_format(".%s.%s", this_host().text, digits);
    bool dead = string_ends_with(name, of_this_host) &&
                kill((pid_t)strtol(digits, NULL, 10), 0) != 0 && errno == ESRCH;
    free(of_this_host);
    return dead || time(NULL) - status.st_mtime > ABANDONED_AFTER_SECONDS;
}

void file_remove_leftovers(const char *folder, const char *ending) {
    char *marker = string_format("%s.", ending);
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (name[0] != '.' || !strstr(name, marker) || !string_ends_with(name, ".tmp")) continue;
        if (is_abandoned(dirfd(listing), name)) unlinkat(dirfd(listing), name, 0);
    }
    if (listing) closedir(listing);
    free(marker);
}

static bool flush_to_disk(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    int failure = fsync(descriptor) == 0 ? 0 : errno;
    close(descriptor);
    errno = failure;
    return !failure;
}

static bool give_up(const char *temporary, const char *path, Error *err) {
    error_set(err, ERROR_RUN, "cannot write %s: %s", path, strerror(errno));
    unlink(temporary);
    return false;
}

bool file_publish(const char *temporary, const char *path, Error *err) {
    if (!flush_to_disk(temporary) || rename(temporary, path) != 0) {
        return give_up(temporary, path, err);
    }
    char *folder = path_folder(path);
    flush_to_disk(folder); // some file systems cannot sync a folder; the file is whole either way
    free(folder);
    return true;
}

bool file_write(const char *path, const void *data, size_t size, Error *err) {
    char *temporary = file_temporary_path(path);
    FILE *file = fopen(temporary, "wb");
    bool written = file && (size == 0 || fwrite(data, 1, size, file) == size);
    if (file && fclose(file) != 0) written = false;
    bool ok = written ? file_publish(temporary, path, err) : give_up(temporary, path, err);
    free(temporary);
    return ok;
}

char *path_join(const char *folder, const char *name) {
    return string_format("%s%s%s", folder, string_ends_with(folder, "/") ? "" : "/", name);
}

char *path_folder(const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/') end--;
    while (end > 0 && path[end - 1] != '/') end--;
    if (end == 0) return string_copy(".");
    return string_format("%.*s", end == 1 ? 1 : (int)end - 1, path);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_resolve(const char *folder, const char *path) {
    const char *home = getenv("HOME");
    if (home && path[0] == '~' && (path[1] == '/' || !path[1])) {
        return string_format("%s%s", home, path + 1);
    }
    if (path[0] == '/' || string_equals(folder, ".")) return string_copy(path);
    return path_join(folder, path);
}
