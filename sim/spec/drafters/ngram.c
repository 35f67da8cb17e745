// Prompt lookup, as in vLLM: the tokens that followed the earliest occurrence of the longest
// suffix.
#include "sim/spec/drafters/drafter.h"

#include <string.h>

static const char *conflict(const SpecOptions *spec) {
    return spec->ngram_min > spec->ngram_max ? "ngram_min is above ngram_max" : NULL;
}

static int look_up(const Drafter *drafter, const History *history, int limit, int32_t *drafts) {
    const SpecOptions *spec = drafter->setup.spec;
    const int32_t *tokens = history->tokens;
    int newest = history->position, best_length = 0, best_end = 0;
    for (int end = 0; end < newest && best_length < spec->ngram_max; end++) {
        int length = 0, most = min_int(spec->ngram_max, end + 1);
        while (length < most && tokens[end - length] == tokens[newest - length]) length++;
        if (length > best_length) {
            best_length = length;
            best_end = end;
        }
    }
    if (best_length < max_int(spec->ngram_min, 1)) return 0;
    int count = min_int(limit, newest - best_end);
    memcpy(drafts, tokens + best_end + 1, count * sizeof *drafts);
    return count;
}

const DrafterType ngram_drafter = {.name = "ngram",
                                   .traits = TRAIT_NGRAMS,
                                   .size = sizeof(Drafter),
                                   .conflict = conflict,
                                   .look_up = look_up};
