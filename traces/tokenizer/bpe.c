#include "traces/tokenizer/bpe.h"

void bpe_prepare(Bpe *bpe, size_t merge_count, int32_t unknown) {
    for (int value = 0; value < 256; value++) {
        char byte = (char)value;
        int32_t id = vocabulary_find(&bpe->vocabulary, (Bytes){&byte, 1});
        bpe->byte_tokens[value] = id == NO_TOKEN ? unknown : id;
    }
    for (bpe->merge_slots = 2; bpe->merge_slots < 2 * merge_count;) bpe->merge_slots *= 2;
    bpe->merges = NEW(Merge, bpe->merge_slots);
}

// The pair's slot, or the free one where it would go.
static Merge *merge_slot(const Bpe *bpe, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15ULL;
    for (size_t i = hash >> 36;; i++) {
        Merge *slot = &bpe->merges[i & (bpe->merge_slots - 1)];
        if (slot->rank == 0 || (slot->left == left && slot->right == right)) return slot;
    }
}

void bpe_add_merge(Bpe *bpe, Merge merge) {
    *merge_slot(bpe, merge.left, merge.right) = merge;
}

static void queue_push(Bpe *bpe, uint64_t entry) {
    size_t i = bpe->queued++;
    for (; i > 0 && bpe->queue[(i - 1) / 2] > entry; i = (i - 1) / 2) {
        bpe->queue[i] = bpe->queue[(i - 1) / 2];
    }
    bpe->queue[i] = entry;
}

static uint64_t queue_pop(Bpe *bpe) {
    uint64_t least = bpe->queue[0], last = bpe->queue[--bpe->queued];
    size_t i = 0;
    for (size_t child = 1; child < bpe->queued; i = child, child = 2 * i + 1) {
        if (child + 1 < bpe->queued && bpe->queue[child + 1] < bpe->queue[child]) child++;
        if (bpe->queue[child] >= last) break;
        bpe->queue[i] = bpe->queue[child];
    }
    bpe->queue[i] = last;
    return least;
}

// The merge of the symbol at `position` with its right neighbour, or NULL.
static const Merge *merge_at(const Bpe *bpe, int32_t position) {
    if (position < 0) return NULL;
    const Symbol *symbol = &bpe->symbols[position];
    if (symbol->id == NO_TOKEN || symbol->next < 0) return NULL;
    const Merge *merge = merge_slot(bpe, symbol->id, bpe->symbols[symbol->next].id);
    return merge->rank ? merge : NULL;
}

static void offer(Bpe *bpe, int32_t position) {
    const Merge *merge = merge_at(bpe, position);
    if (merge) queue_push(bpe, (uint64_t)merge->rank << 32 | (uint32_t)position);
}

static int32_t start_symbols(Bpe *bpe, Bytes word) {
    bpe->symbols = grow(bpe->symbols, &bpe->symbol_capacity, word.length, sizeof(Symbol));
    // Each merge takes one entry out and puts at most two in.
    bpe->queue = grow(bpe->queue, &bpe->queue_capacity, 2 * word.length, sizeof(uint64_t));
    int32_t count = 0;
    for (size_t i = 0; i < word.length; i++) {
        int32_t id = bpe->byte_tokens[(unsigned char)word.data[i]];
        if (id == NO_TOKEN) continue;
        bpe->symbols[count] = (Symbol){.id = id, .previous = count - 1, .next = count + 1};
        count++;
    }
    if (count > 0) bpe->symbols[count - 1].next = -1;
    return count;
}

static void merge_word(Bpe *bpe, Bytes word, IntList *ids) {
    int32_t count = start_symbols(bpe, word);
    for (int32_t i = 0; i < count; i++) offer(bpe, i);
    while (bpe->queued > 0) {
        uint64_t entry = queue_pop(bpe);
        int32_t position = (int32_t)(uint32_t)entry;
        const Merge *merge = merge_at(bpe, position);
        if (!merge || merge->rank != entry >> 32) continue; // a neighbour has changed since
        Symbol *left = &bpe->symbols[position], *right = &bpe->symbols[left->next];
        left->id = merge->merged;
        left->next = right->next;
        right->id = NO_TOKEN;
        if (left->next >= 0) bpe->symbols[left->next].previous = position;
        offer(bpe, left->previous);
        offer(bpe, position);
    }
    for (int32_t i = count ? 0 : -1; i >= 0; i = bpe->symbols[i].next) {
        int_list_add(ids, bpe->symbols[i].id);
    }
}

void bpe_encode(Bpe *bpe, Bytes word, IntList *ids) {
    int32_t whole = bpe->ignore_merges ? vocabulary_find(&bpe->vocabulary, word) : NO_TOKEN;
    if (whole == NO_TOKEN) {
        merge_word(bpe, word, ids);
    } else {
        int_list_add(ids, whole);
    }
}

void bpe_free(Bpe *bpe) {
    vocabulary_free(&bpe->vocabulary);
    free(bpe->merges);
    free(bpe->symbols);
    free(bpe->queue);
    *bpe = (Bpe){0};
}
