#include "sim/spec/sequence.h"

#include "base/random.h"

void fit_add(Fit *fit, const TokenStats *stats) {
    fit->tokens++;
    fit->argmax_tokens += stats->rank == 0;
    fit->logprob += stats->logprob;
    fit->excess_surprise += -stats->tempered_logprob - stats->tempered_entropy;
}

void sequence_go_back(Sequence *sequence) {
    sequence->tokens_taken_back += sequence->position - sequence->prompt_length;
    sequence->position = sequence->prompt_length;
    sequence->last_rejected = 0;
    sequence->key = random_bits(sequence->key);
}
