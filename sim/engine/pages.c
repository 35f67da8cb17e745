#include "sim/engine/pages.h"

#include "base/memory.h"
#include "base/random.h"

static PageLink *rings_new(int pages, int heads) {
    PageLink *links = NEW(PageLink, (size_t)pages + heads);
    for (int head = pages; head < pages + heads; head++) links[head] = (PageLink){head, head};
    return links;
}

static void ring_insert(PageLink *links, int page, int after) {
    links[page] = (PageLink){after, links[after].next};
    links[links[page].next].previous = links[after].next = page;
}

static void ring_append(PageLink *links, int page, int head) {
    ring_insert(links, page, links[head].previous);
}

static void ring_remove(PageLink *links, int page) {
    links[links[page].previous].next = links[page].next;
    links[links[page].next].previous = links[page].previous;
}

PagePool pages_open(int count, int page_size, bool shares, int key_lookahead) {
    int buckets = shares ? min_int(count, INT32_MAX - count) : 0;
    PagePool pool = {.page_size = page_size,
                     .count = count,
                     .shares = shares,
                     .key_lookahead = key_lookahead,
                     .free_count = count,
                     .holders = NEW(int32_t, count),
                     .keys = NEW(uint64_t, count),
                     .free_ring = rings_new(count, 1),
                     .key_rings = shares ? rings_new(count, buckets) : NULL,
                     .buckets = buckets};
    for (int page = 0; page < count; page++) ring_append(pool.free_ring, page, count);
    return pool;
}

void pages_close(PagePool *pool) {
    free(pool->holders);
    free(pool->keys);
    free(pool->free_ring);
    free(pool->key_rings);
    *pool = (PagePool){0};
}

static int bucket_head(const PagePool *pool, uint64_t key) {
    return pool->count + (int)((key >> 1) % (uint64_t)pool->buckets);
}

// Of the sequence's page `index`, whose text must be known. Each is computed once.
static uint64_t page_key(const PagePool *pool, Sequence *sequence, int index) {
    for (int page = sequence->key_count; page <= index; page = ++sequence->key_count) {
        uint64_t text = hash_bytes(sequence->text + (size_t)page * pool->page_size,
                                   (pool->page_size + pool->key_lookahead) * sizeof(int32_t));
        sequence->page_keys[page] = random_key(page ? sequence->page_keys[page - 1] : 0, text) | 1;
    }
    return sequence->page_keys[index];
}

PrefixHit pages_look_up(const PagePool *pool, Sequence *sequence) {
    PrefixHit hit = {0};
    int most = pool->shares ? (sequence_known_tokens(sequence) - 1) / pool->page_size : 0;
    for (; hit.pages < most; hit.pages++) {
        uint64_t key = page_key(pool, sequence, hit.pages);
        int head = bucket_head(pool, key), page = pool->key_rings[head].next;
        while (page != head && pool->keys[page] != key) page = pool->key_rings[page].next;
        if (page == head) break;
        sequence->pages[hit.pages] = page;
        hit.unheld += pool->holders[page] == 0;
    }
    return hit;
}

bool pages_suffice(const PagePool *pool, PrefixHit hit, int tokens) {
    return divide_up(tokens, pool->page_size) - hit.pages <= pool->free_count - hit.unheld;
}

static void hold(PagePool *pool, int page) {
    if (pool->holders[page]++) return;
    ring_remove(pool->free_ring, page);
    pool->free_count--;
}

void pages_take_hit(PagePool *pool, Sequence *sequence, PrefixHit hit) {
    for (int i = 0; i < hit.pages; i++) hold(pool, sequence->pages[i]);
    sequence->page_count = sequence->published = hit.pages;
}

bool pages_extend(PagePool *pool, Sequence *sequence, int tokens) {
    int wanted = divide_up(tokens, pool->page_size);
    if (wanted - sequence->page_count > pool->free_count) return false;
    while (sequence->page_count < wanted) {
        int page = pool->free_ring[pool->count].next;
        if (pool->keys[page]) ring_remove(pool->key_rings, page);
        pool->keys[page] = 0;
        hold(pool, page);
        sequence->pages[sequence->page_count++] = page;
    }
    return true;
}

void pages_publish(PagePool *pool, Sequence *sequence, int tokens) {
    if (!pool->shares) return;
    tokens = min_int(tokens, sequence_known_tokens(sequence) - pool->key_lookahead);
    for (; sequence->published < tokens / pool->page_size; sequence->published++) {
        int page = sequence->pages[sequence->published];
        pool->keys[page] = page_key(pool, sequence, sequence->published);
        ring_append(pool->key_rings, page, bucket_head(pool, pool->keys[page]));
    }
}

// Pages without a key are used again first. Of the others, a text's end goes before its start,
// which more requests share.
void pages_release(PagePool *pool, Sequence *sequence) {
    int last_plain = pool->count;
    while (sequence->page_count) {
        int page = sequence->pages[--sequence->page_count];
        if (--pool->holders[page]) continue;
        pool->free_count++;
        if (pool->keys[page]) {
            ring_append(pool->free_ring, page, pool->count);
        } else {
            ring_insert(pool->free_ring, page, last_plain);
            last_plain = page;
        }
    }
    sequence->published = 0;
}
