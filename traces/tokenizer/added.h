// Added tokens, which are found in the text before it is split. A zeroed set is empty.
#pragma once

#include "traces/tokenizer/vocabulary.h"

typedef struct {
    int32_t id;
    bool single_word;    // not inside a word
    bool lstrip, rstrip; // takes the white space on that side with it
} AddedToken;

typedef struct {
    AddedToken token;       // the one that ends here; its id is NO_TOKEN if none does
    int32_t child, sibling; // 0 for none
    char byte;
} AddedNode;

typedef struct {
    int32_t roots[256]; // by first byte
    AddedNode *nodes;   // a trie; node 0 is not used
    size_t count, capacity;
} AddedTokens;

void added_insert(AddedTokens *added, Bytes content, AddedToken token);
// The first token at `from` or later, the longest where several start at one place. `span` is set
// to the bytes that it takes, or to the empty end of the text along with NO_TOKEN.
int32_t added_find(const AddedTokens *added, Bytes text, const char *from, Bytes *span);
void added_free(AddedTokens *added);
