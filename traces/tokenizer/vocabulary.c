#include "traces/tokenizer/vocabulary.h"

#include "base/hash.h"
#include "traces/tokenizer/tokenizer.h"

#include <string.h>

enum { FIRST_SLOT_COUNT = 256 };

Bytes vocabulary_token(const Vocabulary *vocabulary, int32_t id) {
    if (id < 0 || (size_t)id >= vocabulary->size) return (Bytes){"", 0};
    TokenSpan span = vocabulary->spans[id];
    return (Bytes){vocabulary->bytes.data + span.offset, span.length};
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Bytes token) {
    if (vocabulary->slot_count == 0) return NO_TOKEN;
    uint32_t hash = (uint32_t)hash_bytes(token.data, token.length);
    size_t mask = vocabulary->slot_count - 1;
    for (size_t i = hash & mask; vocabulary->slots[i].id_plus_one; i = (i + 1) & mask) {
        if (vocabulary->slots[i].hash != hash) continue;
        int32_t id = vocabulary->slots[i].id_plus_one - 1;
        Bytes known = vocabulary_token(vocabulary, id);
        if (known.length == token.length && !memcmp(known.data, token.data, token.length))
            return id;
    }
    return NO_TOKEN;
}

static void place(TokenSlot *slots, size_t count, TokenSlot slot) {
    size_t i = slot.hash & (count - 1);
    while (slots[i].id_plus_one) i = (i + 1) & (count - 1);
    slots[i] = slot;
}

static void make_room(Vocabulary *vocabulary) {
    if (2 * vocabulary->used_slots < vocabulary->slot_count) return;
    size_t count = vocabulary->slot_count ? 2 * vocabulary->slot_count : FIRST_SLOT_COUNT;
    TokenSlot *slots = NEW(TokenSlot, count);
    for (size_t i = 0; i < vocabulary->slot_count; i++) {
        if (vocabulary->slots[i].id_plus_one) place(slots, count, vocabulary->slots[i]);
    }
    free(vocabulary->slots);
    vocabulary->slots = slots;
    vocabulary->slot_count = count;
}

bool vocabulary_add(Vocabulary *vocabulary, int64_t id, Bytes token, Error *err) {
    if (id < 0 || id >= MAX_VOCABULARY) {
        return error_input(err, "a token's id must be a whole number below the limit of %d",
                           MAX_VOCABULARY);
    }
    if (vocabulary_token(vocabulary, (int32_t)id).length > 0) {
        return error_input(err, "two tokens have the id %d", (int)id);
    }
    if (token.length == 0) return true;
    vocabulary->spans = grow(vocabulary->spans, &vocabulary->capacity, id + 1, sizeof(TokenSpan));
    while (vocabulary->size <= (size_t)id) vocabulary->spans[vocabulary->size++] = (TokenSpan){0};
    vocabulary->spans[id] = (TokenSpan){vocabulary->bytes.length, token.length};
    text_append_bytes(&vocabulary->bytes, token.data, token.length);
    make_room(vocabulary);
    TokenSlot slot = {(uint32_t)hash_bytes(token.data, token.length), (int32_t)id + 1};
    place(vocabulary->slots, vocabulary->slot_count, slot);
    vocabulary->used_slots++;
    return true;
}

void vocabulary_free(Vocabulary *vocabulary) {
    text_free(&vocabulary->bytes);
    free(vocabulary->spans);
    free(vocabulary->slots);
    *vocabulary = (Vocabulary){0};
}
