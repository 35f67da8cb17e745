#include "sim/experiment/guess.h"

// They are suggested, not accepted: few mean exactly the same.
static const struct {
    const char *theirs, *ours;
} other_names[] = {
    {"k", "draft_length"},
    {"gamma", "draft_length"},
    {"num_speculative_tokens", "draft_length"},
    {"speculative_num_steps", "draft_length"},
    {"method", "drafter"},
    {"speculative_algorithm", "drafter"},
    {"disable_padded_drafter_batch", "padding"},
    {"disable_by_batch_size", "speculate_below_batch"},
    {"num_speculative_tokens_per_batch_size", "draft_length_by_batch"},
    {"enable_prefix_caching", "prefix_cache"},
    {"enable_chunked_prefill", "scheduler"},
    {"prompt_lookup_min", "ngram_min"},
    {"prompt_lookup_max", "ngram_max"},
    {"max_num_seqs", "batch_size"},
    {"max_running_requests", "batch_size"},
    {"block_size", "page_size"},
    {"max_num_batched_tokens", "prefill_chunk"},
    {"chunked_prefill_size", "prefill_chunk"},
    {"enforce_eager", "cuda_graph"},
    {"tp", "tensor_parallel"},
    {"tp_size", "tensor_parallel"},
    {"num_prompts", "max_traces"},
    {"dataset", "traces"},
    {"gpu", "cuda"},
    {"bfloat16", "bf16"},
    {"float32", "fp32"},
    {"nextn", "mtp"},
    {"dummy", "synthetic"},
};

void guess_offer(Nearest *nearest, const char *name) {
    for (size_t i = 0; i < COUNT_OF(other_names); i++) {
        if (word_is(nearest->word, other_names[i].theirs) &&
            string_equals(name, other_names[i].ours)) {
            nearest->best = name;
            nearest->distance = 0;
            return;
        }
    }
    nearest_offer(nearest, name);
}
