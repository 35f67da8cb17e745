#include "sim/spec/conventions.h"

static const Conventions engines[] = {
    [ENGINE_REFERENCE] = {.name = "reference",
                          .zeroes_first_embedding = true,
                          .uses_mtp_tables = true,
                          .ngram = NGRAM_EARLIEST,
                          .nested_taps = NESTED_OUTPUTS,
                          .spreads_block_taps = true,
                          .obeys_dflash_config = true},
    [ENGINE_VLLM] = {.name = "vllm",
                     .zeroes_first_embedding = true,
                     .serving_epsilon = true,
                     .ngram = NGRAM_LATEST_FILLED,
                     .nested_taps = NESTED_IGNORED,
                     .obeys_dflash_config = true},
    [ENGINE_SGLANG] = {.name = "sglang",
                       .serving_epsilon = true,
                       .ngram = NGRAM_TREE,
                       .nested_taps = NESTED_BY_TARGET,
                       .spreads_block_taps = true},
};

const char *engine_name(int index) {
    return index < (int)COUNT_OF(engines) ? engines[index].name : NULL;
}

const Conventions *conventions_of(const SpecOptions *spec) {
    return &engines[spec->engine];
}
