// Prompt lookup, as in vLLM: the tokens that followed the earliest occurrence of the longest
// suffix.
#include "base/memory.h"
#include "sim/spec/drafters/drafter.h"

#include <string.h>

typedef struct {
    int shortest, longest;
} Lookup;

static bool open_lookup(void **state, const DrafterSetup *setup, Error *err) {
    (void)err;
    Lookup lookup = {setup->spec->ngram_min, setup->spec->ngram_max};
    *state = duplicate(&lookup, sizeof lookup);
    return true;
}

static int propose(const void *state, const History *history, int limit, int32_t *drafts) {
    const Lookup *lookup = state;
    const int32_t *tokens = history->tokens;
    int newest = history->position, best_length = 0, best_end = 0;
    for (int end = 0; end < newest && best_length < lookup->longest; end++) {
        int length = 0, most = min_int(lookup->longest, end + 1);
        while (length < most && tokens[end - length] == tokens[newest - length]) length++;
        if (length > best_length) {
            best_length = length;
            best_end = end;
        }
    }
    if (best_length < max_int(lookup->shortest, 1)) return 0;
    int count = min_int(limit, newest - best_end);
    memcpy(drafts, tokens + best_end + 1, count * sizeof *drafts);
    return count;
}

const Drafter ngram_drafter = {
    .name = "ngram", .open = open_lookup, .propose = propose, .close = free};
