// Finds a model on disk. Nothing is ever downloaded.
#include "base/file.h"
#include "sim/model/families/config.h"

#include <ctype.h>
#include <string.h>

enum { MAX_REFERENCE_BYTES = 256 };

// In huggingface_hub's order of precedence.
static char *hub_cache_folder(void) {
    static const struct {
        const char *variable, *rest;
    } places[] = {{"HF_HUB_CACHE", ""},
                  {"HUGGINGFACE_HUB_CACHE", ""},
                  {"HF_HOME", "/hub"},
                  {"XDG_CACHE_HOME", "/huggingface/hub"}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *value = getenv(places[i].variable);
        if (!value || !*value) continue;
        char *written = string_format("%s%s", value, places[i].rest);
        char *folder = path_resolve(".", written);
        free(written);
        return folder;
    }
    return path_resolve(".", "~/.cache/huggingface/hub");
}

// The length of the owner, name or revision at the start of `text`. Words need no shell quoting.
static int word_length(const char *text) {
    if (!isalnum((unsigned char)text[0])) return 0;
    int length = 1;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("-_.", text[length]))) {
        length++;
    }
    return length;
}

// OWNER/NAME or OWNER/NAME@REVISION.
typedef struct {
    const char *text, *revision;
    int owner_length, length; // `length` leaves the revision out
} HubName;

static bool parse_hub_name(const char *text, HubName *name) {
    *name = (HubName){.text = text, .revision = "main", .owner_length = word_length(text)};
    if (name->owner_length == 0 || text[name->owner_length] != '/') return false;
    int model_length = word_length(text + name->owner_length + 1);
    name->length = name->owner_length + 1 + model_length;
    if (model_length == 0 || string_ends_with(text, ".json")) return false;
    if (text[name->length] != '@') return text[name->length] == '\0';
    name->revision = text + name->length + 1;
    return *name->revision && name->revision[word_length(name->revision)] == '\0';
}

// A revision is a branch or tag, which refs/ maps to a commit, or else a commit itself.
static char *snapshot_folder(const char *cache, const HubName *name) {
    char *repository =
        string_format("%s/models--%.*s--%.*s", cache, name->owner_length, name->text,
                      name->length - name->owner_length - 1, name->text + name->owner_length + 1);
    char *reference = string_format("%s/refs/%s", repository, name->revision);
    Text content = {0};
    Error absent;
    bool named = file_read(reference, MAX_REFERENCE_BYTES, &content, &absent) &&
                 word_length(content.data) > 0;
    const char *commit = named ? content.data : name->revision;
    char *snapshot = string_format("%s/snapshots/%.*s", repository, word_length(commit), commit);
    text_free(&content);
    free(reference);
    free(repository);
    return snapshot;
}

static char *find_in_hub_cache(const HubName *name, const char *path, Error *err) {
    char *cache = hub_cache_folder();
    char *snapshot = snapshot_folder(cache, name);
    if (!folder_exists(snapshot)) {
        bool pinned = name->text[name->length] == '@';
        error_set(err, ERROR_INPUT,
                  "%s: no such folder, and %s is not in the Hugging Face cache (%s). To download "
                  "it: hf download %.*s%s%s",
                  path, name->text, cache, name->length, name->text, pinned ? " --revision " : "",
                  pinned ? name->revision : "");
        free(snapshot);
        snapshot = NULL;
    }
    free(cache);
    return snapshot;
}

char *model_locate(const char *name, const char *base_folder, Error *err) {
    char *path = path_resolve(base_folder, name);
    if (folder_exists(path) || file_exists(path)) return path;
    char *found = NULL;
    HubName hub_name;
    if (parse_hub_name(name, &hub_name)) {
        found = find_in_hub_cache(&hub_name, path, err);
    } else {
        error_set(err, ERROR_INPUT, "%s: no such model folder or config file", path);
    }
    free(path);
    return found;
}
