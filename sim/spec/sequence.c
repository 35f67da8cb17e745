#include "sim/spec/sequence.h"

void fit_add(Fit *fit, const TokenStats *stats) {
    fit->tokens++;
    fit->argmax_tokens += stats->rank == 0;
    fit->logprob += stats->logprob;
    fit->excess_surprise += -stats->tempered_logprob - stats->tempered_entropy;
}

static bool ends_text(const ModelConfig *config, int32_t token) {
    for (int i = 0; i < config->end_token_count; i++) {
        if (config->end_tokens[i] == token) return true;
    }
    return false;
}

void sequence_append(Sequence *sequence, int first, const int32_t *tokens, int count,
                     const ModelConfig *ends) {
    for (int i = 0; i < count && first + i < sequence->end; i++) {
        sequence->text[first + i] = tokens[i];
        if (ends && ends_text(ends, tokens[i])) sequence->end = first + i + 1;
    }
}
