#include "sim/model/checkpoint/digest_cache.h"

#include "base/file.h"

#include <string.h>
#include <sys/stat.h>

static char *notes_folder(void) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache) return path_join(cache, "specsim/digests");
    return home && *home ? path_join(home, ".cache/specsim/digests") : NULL;
}

// The name of the note for this very state of the file, or NULL if it gets none. Any write moves
// the change time. The device number is left out: it differs between the hosts of a shared file
// system.
static char *note_path(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || status.st_size < MIN_REMEMBERED_BYTES) return NULL;
    char *folder = notes_folder();
    if (!folder) return NULL;
    int64_t state[] = {(int64_t)status.st_ino, status.st_size,        status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    char *note = path_join(folder, digest_of(state, sizeof state).hex);
    free(folder);
    return note;
}

static bool read_note(const char *note, Digest *digest) {
    Text text = {0};
    Error ignored;
    size_t length = sizeof digest->hex - 1;
    bool found =
        file_read(note, length, &text, &ignored) && strspn(text.data, "0123456789abcdef") == length;
    if (found) memcpy(digest->hex, text.data, sizeof digest->hex);
    text_free(&text);
    return found;
}

static void write_note(const char *note, const Digest *digest) {
    char *folder = path_folder(note);
    Error ignored; // without the note, the next run only reads the file again
    if (folder_create(folder, &ignored)) {
        file_write(note, digest->hex, strlen(digest->hex), &ignored);
    }
    free(folder);
}

bool digest_of_file_cached(const char *path, Digest *digest, Error *err) {
    char *note = note_path(path);
    bool remembered = note && read_note(note, digest);
    bool ok = remembered || digest_of_file(path, digest, err);
    if (ok && note && !remembered) write_note(note, digest);
    free(note);
    return ok;
}

size_t unremembered_bytes(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || status.st_size < MIN_REMEMBERED_BYTES) return 0;
    char *note = note_path(path);
    Digest digest;
    bool remembered = note && read_note(note, &digest);
    free(note);
    return remembered ? 0 : (size_t)status.st_size;
}
