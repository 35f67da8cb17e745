// Byte strings by id, and ids by byte string. A zeroed vocabulary is empty.
#pragma once

#include "base/text.h"

enum { NO_TOKEN = -1 };

typedef struct {
    const char *data;
    size_t length;
} Bytes;

typedef struct {
    uint32_t offset, length; // in `bytes`; no token has the length 0
} TokenSpan;

typedef struct {
    uint32_t hash;
    int32_t id_plus_one; // 0 in a free slot
} TokenSlot;

typedef struct {
    Text bytes;
    TokenSpan *spans;
    size_t size, capacity; // ids run from 0 to size - 1, perhaps with gaps
    TokenSlot *slots;
    size_t slot_count, used_slots;
} Vocabulary;

// Refuses an id that is taken or beyond MAX_VOCABULARY. An empty token is passed over.
bool vocabulary_add(Vocabulary *vocabulary, int64_t id, Bytes token, Error *err);
int32_t vocabulary_find(const Vocabulary *vocabulary, Bytes token); // or NO_TOKEN
Bytes vocabulary_token(const Vocabulary *vocabulary, int32_t id);   // empty where there is none
void vocabulary_free(Vocabulary *vocabulary);
