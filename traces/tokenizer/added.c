#include "traces/tokenizer/added.h"

#include "base/io/unicode.h"

static int32_t child_of(const AddedTokens *added, int32_t parent, char byte) {
    if (!parent) return added->roots[(unsigned char)byte];
    int32_t node = added->nodes[parent].child;
    while (node && added->nodes[node].byte != byte) node = added->nodes[node].sibling;
    return node;
}

static int32_t add_child(AddedTokens *added, int32_t parent, char byte) {
    int32_t node = (int32_t)++added->count;
    added->nodes = grow(added->nodes, &added->capacity, added->count + 1, sizeof(AddedNode));
    int32_t *first = parent ? &added->nodes[parent].child : &added->roots[(unsigned char)byte];
    added->nodes[node] = (AddedNode){.token.id = NO_TOKEN, .sibling = *first, .byte = byte};
    *first = node;
    return node;
}

void added_insert(AddedTokens *added, Bytes content, AddedToken token) {
    int32_t node = 0;
    for (size_t i = 0; i < content.length; i++) {
        int32_t child = child_of(added, node, content.data[i]);
        node = child ? child : add_child(added, node, content.data[i]);
    }
    if (node) added->nodes[node].token = token;
}

static const AddedToken *longest_at(const AddedTokens *added, const char *start, const char *end,
                                    const char **stop) {
    const AddedToken *longest = NULL;
    for (int32_t node = 0; start < end && (node = child_of(added, node, *start++));) {
        if (added->nodes[node].token.id == NO_TOKEN) continue;
        longest = &added->nodes[node].token;
        *stop = start;
    }
    return longest;
}

static bool touches_a_word(Bytes text, const char *start, const char *stop) {
    const char *end = text.data + text.length;
    return (start > text.data && unicode_is_word(utf8_previous(text.data, &start))) ||
           (stop < end && unicode_is_word(utf8_next(&stop, end)));
}

int32_t added_find(const AddedTokens *added, Bytes text, const char *from, Bytes *span) {
    const char *end = text.data + text.length;
    for (const char *start = added->count ? from : end, *stop; start < end; start = stop) {
        stop = start + 1;
        if (!added->roots[(unsigned char)*start]) continue;
        const AddedToken *token = longest_at(added, start, end, &stop);
        if (!token || (token->single_word && touches_a_word(text, start, stop))) continue;
        if (token->lstrip) start = utf8_skip_space_back(from, start);
        if (token->rstrip) stop = utf8_skip_space(stop, end);
        *span = (Bytes){start, stop - start};
        return token->id;
    }
    *span = (Bytes){end, 0};
    return NO_TOKEN;
}

void added_free(AddedTokens *added) {
    free(added->nodes);
    *added = (AddedTokens){0};
}
