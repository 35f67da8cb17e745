#include "sim/spec/sequence.h"

void fit_add(Fit *fit, const TokenStats *stats) {
    fit->tokens++;
    fit->argmax_tokens += stats->rank == 0;
    fit->logprob += stats->logprob;
    fit->excess_surprise += -stats->tempered_logprob - stats->tempered_entropy;
}
