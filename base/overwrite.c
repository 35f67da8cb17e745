#include "base/overwrite.h"

#include "base/file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

// Other files in a model's folder, such as traces kept there, are the user's to replace.
static const char *const model_files[] = {
    "config.json",
    "*_config.json",
    "*.safetensors",
    "*.index.json",
    "tokenizer*.json",
    "*tokens*map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "*.model",
    "chat_template.*",
    "*.jinja",
    "*.bin",
    "*.pt",
    "*.gguf",
    "*.py",
};

static bool is_model_file(const char *name) {
    for (size_t i = 0; i < COUNT_OF(model_files); i++) {
        if (fnmatch(model_files[i], name, 0) == 0) return true;
    }
    return false;
}

// Where `path` will lead once its missing folders are made. A link at its end is not followed.
static char *destination(const char *path) {
    char *folder = path_folder(path), *real = realpath(folder, NULL);
    if (!real) real = string_equals(folder, path) ? string_copy(folder) : destination(folder);
    const char *name = path_name(path);
    char *result = string_equals(name, "..")  ? path_folder(real)
                   : string_equals(name, ".") ? string_copy(real)
                                              : path_join(real, name);
    free(real);
    free(folder);
    return result;
}

static bool lies_in_a_model(const char *path) {
    if (!path || !is_model_file(path_name(path))) return false;
    char *folder = path_folder(path), *config = path_join(folder, "config.json");
    char *tokenizer = path_join(folder, "tokenizer.json");
    bool found = file_exists(config) || file_exists(tokenizer);
    free(tokenizer);
    free(config);
    free(folder);
    return found;
}

static bool same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

// By identity, as the files of a model in Hugging Face's cache are links to others.
static bool model_has(const char *folder, const struct stat *file) {
    DIR *listing = opendir(folder);
    bool found = false;
    for (const struct dirent *entry; listing && !found && (entry = readdir(listing));) {
        struct stat part;
        found = is_model_file(entry->d_name) &&
                fstatat(dirfd(listing), entry->d_name, &part, 0) == 0 && same_file(&part, file);
    }
    if (listing) closedir(listing);
    return found;
}

static bool identify(const char *path, int standard_stream, struct stat *status) {
    return (string_equals(path, "-") ? fstat(standard_stream, status) : stat(path, status)) == 0;
}

bool overwrite_check(const char *output, const char *const *inputs, size_t count, Error *err) {
    char *path = string_equals(output, "-") ? string_copy(output) : destination(output);
    char *behind_link = realpath(path, NULL);
    bool of_model = lies_in_a_model(path) || lies_in_a_model(behind_link), is_input = false;
    struct stat written, read;
    bool exists = identify(path, STDOUT_FILENO, &written) && S_ISREG(written.st_mode);
    for (size_t i = 0; exists && i < count; i++) {
        if (!inputs[i] || !identify(inputs[i], STDIN_FILENO, &read)) continue;
        is_input = is_input || same_file(&written, &read);
        of_model = of_model || (S_ISDIR(read.st_mode) && model_has(inputs[i], &written));
    }
    free(behind_link);
    free(path);
    return !(is_input || of_model) ||
           error_input(err, "the output %s would %s; choose another name", output,
                       is_input ? "replace the input" : "change a model");
}
