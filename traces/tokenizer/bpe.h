// Byte-pair encoding of one word: merge the neighbours of lowest rank, leftmost first, until none
// can be merged.
#pragma once

#include "base/io/fields.h"
#include "traces/tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, merged;
    uint32_t rank; // from 1; 0 in a free slot
} Merge;

typedef struct {
    int32_t id; // NO_TOKEN once it was merged into its left neighbour
    int32_t previous, next;
} Symbol;

typedef struct {
    Vocabulary vocabulary;
    int32_t byte_tokens[256]; // NO_TOKEN drops the byte
    Merge *merges;            // a hash table
    size_t merge_slots;
    bool ignore_merges; // a word that is a token is taken whole

    Symbol *symbols; // scratch
    uint64_t *queue; // a heap of rank and position
    size_t symbol_capacity, queue_capacity, queued;
} Bpe;

// After filling the vocabulary, and before adding at most `merge_count` merges. A byte that has no
// token becomes `unknown`.
void bpe_prepare(Bpe *bpe, size_t merge_count, int32_t unknown);
void bpe_add_merge(Bpe *bpe, Merge merge);
void bpe_encode(Bpe *bpe, Bytes word, IntList *ids);
void bpe_free(Bpe *bpe);
