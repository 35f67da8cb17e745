#include "sim/spec/outputs.h"

#include "sim/spec/phases.h"

#include <string.h>

void stage_saved_states(Speculator *speculator, const Sequence *sequence, int position, int count,
                        int row) {
    size_t bytes = forward_state_bytes(&speculator->forward, 1);
    for (int i = 0; i < count; i++) {
        // The last token has no state, nor has any row past it.
        int saved = min_int(position + i, sequence->end - 2);
        memcpy(speculator->staged_states + (row + i) * bytes,
               sequence->saved_states + saved * bytes, bytes);
    }
}

void upload_saved_states(Speculator *speculator, int rows) {
    device_upload(speculator->device, speculator->forward.residual.data, speculator->staged_states,
                  forward_state_bytes(&speculator->forward, rows));
}

static bool ends_text(const ModelConfig *config, int32_t token) {
    for (int i = 0; i < config->end_token_count; i++) {
        if (config->end_tokens[i] == token) return true;
    }
    return false;
}

void append_tokens(const Speculator *speculator, Sequence *sequence, int first,
                   const int32_t *tokens, int count) {
    const SpeculatorSetup *setup = &speculator->setup;
    for (int i = 0; i < count && first + i < sequence->end; i++) {
        sequence->text[first + i] = tokens[i];
        if (setup->stop_at_end_token && ends_text(&setup->target->config, tokens[i])) {
            sequence->end = first + i + 1;
        }
    }
}

void probe_tokens(Speculator *speculator, int rows) {
    Device *device = speculator->device;
    const RoundChoices *choices = &speculator->round.choices;
    device_upload(device, choices->judged, speculator->probes.tokens, rows * sizeof(int32_t));
    queue_token_stats(speculator, rows);
    device_download(device, speculator->probes.stats, choices->stats, rows * sizeof(TokenStats));
    device_wait(device);
}
