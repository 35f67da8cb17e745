#include "sim/spec/faults.h"

const Fault fault_catalogue[FAULT_COUNT] = {
    [FAULT_PADDED_STALE] = {.name = "padded_stale",
                            .mechanism =
                                "after a rejection, draft steps still see the rejected rows' slots",
                            .symptom = "a loss that grows with the draft length; none at K = 1",
                            .needs_rounds = true},
    [FAULT_TARGET_STATE_BEFORE_NORM] =
        {.name = "target_state_before_norm",
         .mechanism = "the drafter is fed the target's state before the final "
                      "norm",
         .symptom = "a loss from the first draft on, as large as the norm's "
                    "gains are uneven",
         .traits = TRAIT_FINAL_STATE},
    [FAULT_DRAFT_STATE_BEFORE_NORM] =
        {.name = "draft_state_before_norm",
         .mechanism = "the drafter's own state is fed back before its final norm",
         .symptom = "the first draft is right and later ones suffer",
         .traits = TRAIT_FEEDBACK},
    [FAULT_SWAPPED_EH_PROJ] = {.name = "swapped_eh_proj",
                               .mechanism =
                                   "embedding and state change places in the drafter's input",
                               .symptom = "almost nothing is accepted",
                               .traits = TRAIT_FEEDBACK},
    [FAULT_POSITION_OFF_BY_ONE] = {.name = "position_off_by_one",
                                   .mechanism = "draft steps are rotated for one position too far",
                                   .symptom = "later drafts differ, and the mean hardly moves",
                                   .needs_rounds = true,
                                   .row_faults = ROWS_POSITION_OFF_BY_ONE},
    [FAULT_POSITION_FROZEN] =
        {.name = "position_frozen",
         .mechanism = "draft steps keep the position of the row that gave the first draft",
         .symptom = "a small loss that grows with the draft length",
         .needs_rounds = true,
         .traits = TRAIT_STEPWISE,
         .row_faults = ROWS_POSITION_FROZEN},
    [FAULT_NO_YARN_SCALE] = {.name = "no_yarn_scale",
                             .mechanism = "the drafter's softmax scale lacks YaRN's factor",
                             .symptom = "a loss at every position and every draft length"},
    [FAULT_MISSING_PROMPT] = {.name = "missing_prompt",
                              .mechanism = "the drafter's cache misses the prompt",
                              .symptom = "a loss at every position, largest early in the output",
                              .needs_rounds = true},
    [FAULT_NO_CATCH_UP] =
        {.name = "no_catch_up",
         .mechanism = "accepted positions keep the drafter's entries from drafting",
         .symptom = "drafts differ after accepted ones, and the mean hardly moves; none at K = 1",
         .traits = TRAIT_TARGET_STATES,
         .needs_rounds = true,
         .row_faults = ROWS_NO_CATCH_UP},
    [FAULT_FILLER_WRITES] = {.name = "filler_writes",
                             .mechanism = "a graph's filler rows write into live requests' slots",
                             .symptom =
                                 "a loss in batches that do not fill their bucket; none at batch 1",
                             .needs_rounds = true,
                             .row_faults = ROWS_FILLER_WRITES},
    [FAULT_OLD_PAGE] = {.name = "old_page",
                        .mechanism =
                            "a draft step that crosses a page boundary writes to the old page",
                        .symptom = "a loss that grows as pages shrink; none at K = 1",
                        .needs_rounds = true,
                        .traits = TRAIT_STEPWISE,
                        .row_faults = ROWS_OLD_PAGE},
    [FAULT_PREFIX_NEXT_TOKEN] =
        {.name = "prefix_next_token",
         .mechanism = "a cached page's last drafter slot keeps another request's next token",
         .symptom = "drafts differ after a prefix hit that ends where the texts part",
         .traits = TRAIT_STEPWISE | TRAIT_TARGET_STATES,
         .needs_rounds = true,
         .needs_prefix_cache = true},
    [FAULT_CHUNK_LAST_TOKEN] =
        {.name = "chunk_last_token",
         .mechanism = "a prefill chunk's last drafter row takes token 0, not the prompt's next",
         .symptom = "a loss that grows as chunks shrink; none for prompts in one chunk",
         .traits = TRAIT_STEPWISE,
         .needs_rounds = true,
         .needs_mixed = true},
    [FAULT_RESUME_WITHOUT_CACHE] =
        {.name = "resume_without_cache",
         .mechanism = "a preempted request resumes without its drafter's cache",
         .symptom = "a loss after each preemption; none while the cache suffices",
         .needs_rounds = true,
         .needs_mixed = true},
    [FAULT_TAPS_OFF_BY_ONE] =
        {.name = "taps_off_by_one",
         .mechanism = "each tap is taken one layer too late",
         .symptom = "a loss from the first draft on, as large as the layers change the state",
         .traits = TRAIT_TAPS},
    [FAULT_NO_VOCABULARY_MAP] = {.name = "no_vocabulary_map",
                                 .mechanism =
                                     "a reduced vocabulary's index is taken for the target's token",
                                 .symptom = "only tokens that the map leaves in place are accepted",
                                 .traits = TRAIT_TAPS},
    [FAULT_ONE_SLOT] = {.name = "one_slot",
                        .mechanism = "every draft step writes the first step's slot",
                        .symptom = "a loss from the third draft on; none up to K = 2",
                        .traits = TRAIT_STEPWISE,
                        .needs_rounds = true,
                        .row_faults = ROWS_ONE_SLOT},
};

const char *fault_name(int index) {
    return index < FAULT_COUNT ? fault_catalogue[index].name : NULL;
}

void faults_spoil_chunk(FaultSet faults, const Chunk *chunk, RowBuffer *buffer) {
    Rows *rows = &buffer->built;
    if (has_fault(faults, FAULT_CHUNK_LAST_TOKEN) && !chunk_ends_prompt(chunk))
        rows->token[rows->count - 1] = 0;
    if (has_fault(faults, FAULT_MISSING_PROMPT) ||
        (has_fault(faults, FAULT_RESUME_WITHOUT_CACHE) && chunk->sequence->preempted)) {
        for (int row = rows->spans[rows->span_count - 1].first_row; row < rows->count; row++)
            rows->slot[row] = NO_SLOT;
    }
}

void faults_spoil_round(FaultSet faults, RoundArgs *round) {
    if (has_fault(faults, FAULT_PADDED_STALE)) round->padding.lowers_length = false;
    for (FaultId fault = 0; fault < FAULT_COUNT; fault++) {
        if (has_fault(faults, fault)) round->row_faults |= fault_catalogue[fault].row_faults;
    }
}
