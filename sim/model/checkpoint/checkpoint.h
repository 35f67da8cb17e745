// The tensors of a Hugging Face folder: model.safetensors, or shards under an index. A shard is
// opened when one of its tensors is first asked for, so the first layers need only the first
// shards.
#pragma once

#include "base/hash.h"
#include "sim/model/checkpoint/safetensors.h"

enum { MAX_INDEX_BYTES = 32 << 20, MAX_SHARDS = 4096 };

typedef struct Checkpoint Checkpoint;

// `path` is the folder, or the config.json in it.
bool checkpoint_open(Checkpoint **checkpoint, const char *path, Error *err);
void checkpoint_close(Checkpoint *checkpoint); // takes NULL

bool checkpoint_has(const Checkpoint *checkpoint, const char *name);
// NULL and an error that names the file, where the tensor or its shard is missing or damaged.
const StoredTensor *checkpoint_find(Checkpoint *checkpoint, const char *name, Error *err);
// Adds the contents of every shard that is present, and what the index leaves out of it.
bool checkpoint_hash(const Checkpoint *checkpoint, Hasher *hasher, Error *err);
size_t
checkpoint_bytes_to_hash(const Checkpoint *checkpoint); // of large shards with no known digest
