// Prompt lookup: the tokens that followed an earlier occurrence of the longest suffix.
#include "sim/spec/conventions.h"
#include "sim/spec/drafters/drafter.h"

static const char *conflict(const SpecOptions *spec) {
    if (conventions_of(spec)->ngram == NGRAM_TREE) {
        return "this engine's n-gram drafter proposes a tree, and specsim verifies chains: use "
               "engine = vllm or reference";
    }
    return spec->ngram_min > spec->ngram_max ? "ngram_min is above ngram_max" : NULL;
}

static int look_up(const Drafter *drafter, const History *history, int limit, int32_t *drafts) {
    const SpecOptions *spec = drafter->setup.spec;
    const int32_t *tokens = history->tokens;
    bool latest = conventions_of(spec)->ngram == NGRAM_LATEST_FILLED;
    int newest = history->position, best_length = max_int(spec->ngram_min, 1) - 1,
        best_end = newest;
    for (int i = 0; i < newest && best_length < spec->ngram_max; i++) {
        int end = latest ? newest - 1 - i : i;
        int length = 0, most = min_int(spec->ngram_max, end + 1);
        while (length < most && tokens[end - length] == tokens[newest - length]) length++;
        if (length > best_length) {
            best_length = length;
            best_end = end;
        }
    }
    int count = latest ? limit : min_int(limit, newest - best_end);
    for (int i = 0; i < count; i++) drafts[i] = tokens[min_int(best_end + 1 + i, newest)];
    return count;
}

const DrafterType ngram_drafter = {.name = "ngram",
                                   .traits = TRAIT_NGRAMS,
                                   .size = sizeof(Drafter),
                                   .conflict = conflict,
                                   .look_up = look_up};
