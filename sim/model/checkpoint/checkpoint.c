#include "sim/model/checkpoint/checkpoint.h"

#include "base/file.h"
#include "base/json.h"
#include "sim/model/checkpoint/digest_cache.h"

#include <string.h>

typedef struct {
    char *path;
    SafetensorsFile file; // zeroed until needed
} CheckpointShard;

struct Checkpoint {
    char *listing;  // the file that names the tensors: the index, or the only shard
    json_t *index;  // NULL without one
    json_t *places; // in the index: tensor name -> shard number
    CheckpointShard *shards;
    size_t shard_count;
};

static void add_shard(Checkpoint *checkpoint, const char *folder, const char *name) {
    checkpoint->shards[checkpoint->shard_count++].path = path_join(folder, name);
}

// Replaces each file name in the weight map by its shard's number.
static bool number_shards(Checkpoint *checkpoint, const char *folder, json_t *numbers, Error *err) {
    const char *tensor;
    json_t *place;
    json_object_foreach(checkpoint->places, tensor, place) {
        const char *name = json_string_value(place);
        if (!name || !*name || name[0] == '/' || strstr(name, "../")) {
            return error_input(err, "the shard of %s must be a file in the model's folder", tensor);
        }
        if (!json_object_get(numbers, name)) {
            if (checkpoint->shard_count == MAX_SHARDS) {
                return error_input(err, "names more than the limit of %d shards", MAX_SHARDS);
            }
            json_put_int(numbers, name, (int64_t)checkpoint->shard_count);
            add_shard(checkpoint, folder, name);
        }
        json_object_set(checkpoint->places, tensor, json_object_get(numbers, name));
    }
    return true;
}

static bool open_index(Checkpoint *checkpoint, const char *folder, Error *err) {
    checkpoint->index = json_read_object(checkpoint->listing, MAX_INDEX_BYTES, err);
    if (!checkpoint->index) return false;
    checkpoint->places = json_object_get(checkpoint->index, "weight_map");
    checkpoint->shards = NEW(CheckpointShard, MAX_SHARDS);
    json_t *numbers = json_object();
    bool ok = json_is_object(checkpoint->places) ? number_shards(checkpoint, folder, numbers, err)
                                                 : error_input(err, "has no weight_map");
    json_decref(numbers);
    return ok || error_prefix(err, "%s", checkpoint->listing);
}

// As in transformers, a single file takes precedence over an index.
static bool open_folder(Checkpoint *checkpoint, const char *folder, Error *err) {
    static const char single[] = "model.safetensors", index[] = "model.safetensors.index.json";
    checkpoint->listing = path_join(folder, single);
    if (file_exists(checkpoint->listing)) {
        checkpoint->shards = NEW(CheckpointShard, 1);
        add_shard(checkpoint, folder, single);
        return safetensors_open(&checkpoint->shards[0].file, checkpoint->listing, err);
    }
    free(checkpoint->listing);
    checkpoint->listing = path_join(folder, index);
    if (file_exists(checkpoint->listing)) return open_index(checkpoint, folder, err);
    return error_input(err,
                       "%s: has neither %s nor %s. Weights must be safetensors; to time the model "
                       "without them, set weights = synthetic",
                       folder, single, index);
}

bool checkpoint_open(Checkpoint **checkpoint, const char *path, Error *err) {
    *checkpoint = NULL;
    bool is_folder = folder_exists(path);
    if (!is_folder && !string_equals(path_name(path), "config.json")) {
        return error_input(err, "%s: a config without weights needs weights = synthetic", path);
    }
    char *folder = is_folder ? string_copy(path) : path_folder(path);
    Checkpoint *opened = NEW(Checkpoint, 1);
    bool ok = open_folder(opened, folder, err);
    free(folder);
    if (ok) *checkpoint = opened;
    if (!ok) checkpoint_close(opened);
    return ok;
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (!checkpoint) return;
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        safetensors_close(&checkpoint->shards[i].file);
        free(checkpoint->shards[i].path);
    }
    free(checkpoint->shards);
    json_decref(checkpoint->index);
    free(checkpoint->listing);
    free(checkpoint);
}

bool checkpoint_has(const Checkpoint *checkpoint, const char *name) {
    if (checkpoint->index) return json_object_get(checkpoint->places, name) != NULL;
    return safetensors_find(&checkpoint->shards[0].file, name) != NULL;
}

const StoredTensor *checkpoint_find(Checkpoint *checkpoint, const char *name, Error *err) {
    if (!checkpoint_has(checkpoint, name)) {
        error_set(err, ERROR_INPUT, "%s: has no tensor %s", checkpoint->listing, name);
        return NULL;
    }
    CheckpointShard *shard = &checkpoint->shards[json_int_or(checkpoint->places, name, 0)];
    if (!shard->file.path && !safetensors_open(&shard->file, shard->path, err)) {
        safetensors_close(&shard->file);
        return NULL;
    }
    const StoredTensor *tensor = safetensors_find(&shard->file, name);
    if (!tensor) {
        error_set(err, ERROR_INPUT, "%s: has no tensor %s, which the index puts there", shard->path,
                  name);
    }
    return tensor;
}

static int by_digest(const void *left, const void *right) {
    return strcmp(((const Digest *)left)->hex, ((const Digest *)right)->hex);
}

// An index that lists each tensor where it lies adds nothing to its shards. One that hides a
// tensor, or takes it from another shard, makes another model.
static void add_hidden_tensors(const Checkpoint *checkpoint, size_t shard, Digest *digest) {
    SafetensorsFile file = {0};
    Text hidden = {0};
    Error unreadable; // reported if one of its tensors is needed
    if (checkpoint->index && safetensors_open(&file, checkpoint->shards[shard].path, &unreadable)) {
        for (size_t i = 0; i < file.tensor_count; i++) {
            const char *name = file.tensors[i].name;
            if (json_int_or(checkpoint->places, name, -1) == (int64_t)shard) continue;
            text_printf(&hidden, "%s\n", name);
        }
    }
    if (hidden.length) {
        text_append(&hidden, digest->hex);
        *digest = digest_of(hidden.data, hidden.length);
    }
    text_free(&hidden);
    safetensors_close(&file);
}

bool checkpoint_hash(const Checkpoint *checkpoint, Hasher *hasher, Error *err) {
    size_t count = checkpoint->shard_count;
    Digest *digests = NEW(Digest, count + 1);
    bool ok = true;
#pragma omp parallel for schedule(dynamic) if (count > 1)
    for (size_t i = 0; i < count; i++) {
        const char *path = checkpoint->shards[i].path;
        Error cause;
        if (!file_exists(path) || digest_of_file_cached(path, &digests[i], &cause)) continue;
#pragma omp critical
        {
            *err = cause;
            ok = false;
        }
    }
    for (size_t i = 0; i < count; i++) add_hidden_tensors(checkpoint, i, &digests[i]);
    qsort(digests, count, sizeof *digests, by_digest); // the index may list them in any order
    for (size_t i = 0; i < count; i++) hasher_add_string(hasher, digests[i].hex);
    free(digests);
    return ok;
}

size_t checkpoint_bytes_to_hash(const Checkpoint *checkpoint) {
    size_t bytes = 0;
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        bytes += unremembered_bytes(checkpoint->shards[i].path);
    }
    return bytes;
}
