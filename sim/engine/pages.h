// Which request holds which pages of the cache, and the prefix cache: a full page keeps a key of
// the text up to its end, by which later requests find it, until it is needed for other text.
#pragma once

#include "sim/spec/sequence.h"

typedef struct {
    int32_t previous, next;
} PageLink;

typedef struct {
    int page_size, count;
    bool shares;       // the prefix cache is on
    int key_lookahead; // so many tokens after a page belong to its key
    int free_count;
    int32_t *holders; // by page
    uint64_t *keys;   // by page; 0 is none
    // Rings of pages, whose heads follow the pages: the free ones, next to be used first, and for
    // each bucket of keys those that have one, oldest first.
    PageLink *free_ring, *key_rings;
    int buckets;
} PagePool;

// The first pages of a sequence's text, as far as they are cached.
typedef struct {
    int pages;
    int unheld; // of those; they count as free until they are taken
} PrefixHit;

PagePool pages_open(int count, int page_size, bool shares, int key_lookahead);
void pages_close(PagePool *pool);

// For a sequence that holds no pages. It lists the hit in `sequence->pages`, and takes nothing. At
// least one token is left to compute.
PrefixHit pages_look_up(const PagePool *pool, Sequence *sequence);
// Whether, with the hit, there are pages for so many tokens.
bool pages_suffice(const PagePool *pool, PrefixHit hit, int tokens);
void pages_take_hit(PagePool *pool, Sequence *sequence, PrefixHit hit);
// Takes what the sequence lacks for so many tokens or, if there are too few, nothing.
bool pages_extend(PagePool *pool, Sequence *sequence, int tokens);
// Lets others find the pages that its first `tokens` fill.
void pages_publish(PagePool *pool, Sequence *sequence, int tokens);
void pages_release(PagePool *pool, Sequence *sequence);
