// A network drafts from all of a chunk's positions at once. Only chains that still match go on, so
// their inputs are the recorded tokens. Each sees the shared cache up to its start, and its own
// rows.
#include "sim/scan/chains.h"

#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/spec/logits.h"
#include "sim/spec/tasks/draft.h"

typedef struct {
    const Trace *trace;
    Match *match;
    int request_slot, start; // n
    int row;                 // of its latest state
    int first_slot;          // of its private tail
} Chain;

typedef struct {
    Drafting drafting; // its count is that of the chains
    Teacher *teacher;
    Chain *items;
    int step; // of the drafts that were picked last
} Chains;

// The rows that fill the shared cache are also those that give each first draft.
static void observe_chunk(Chains *chains, Match *const *matches) {
    Teacher *teacher = chains->teacher;
    Drafter *drafter = teacher->drafter;
    RowBuffer *buffer = &drafter->network.rows;
    int depth = chains->drafting.length, count = 0;
    rows_begin(buffer);
    for (int slot = 0; slot < teacher->chunks.piece_count; slot++) {
        const Piece *piece = &teacher->chunks.pieces[slot];
        const Trace *trace = piece->trace;
        drafter_add_text(drafter, slot, trace->tokens, 0, piece->first, piece->count,
                         piece->first_row);
        int last = piece->first + piece->count; // the round start that the last row serves
        for (int n = max_int(piece->first + 1, trace->prompt_length);
             n <= last && n < trace->length - 1; n++, count++) {
            Match *match = &matches[piece->index][n - trace->prompt_length];
            match->offered = depth;
            rows_keep(buffer, buffer->built.count - 1 - (last - n), count);
            chains->items[count] =
                (Chain){.trace = trace,
                        .match = match,
                        .request_slot = slot,
                        .start = n,
                        .row = count,
                        .first_slot = teacher->first_tail_slot + count * (depth - 1)};
        }
    }
    chains->drafting.count = count;
    teacher_load_states(teacher);
    Pass pass = {.rows = rows_upload(buffer, teacher->device)};
    TargetStates states = {.residual = teacher->forward.residual,
                           .normed = teacher->forward.normed};
    drafter->type->observe(drafter, &pass, &states);
}

static void pick(Drafting *drafting, int step, const DraftLogits *logits) {
    Chains *chains = (Chains *)drafting;
    Teacher *teacher = chains->teacher;
    check_draft_logits(teacher->device, logits, NULL);
    queue_likeliest_drafts(teacher->device, logits, teacher->tokens + logits->first, NULL);
    chains->step = step;
}

static void keep_matching(Chains *chains) {
    Teacher *teacher = chains->teacher;
    int step = chains->step, kept = 0;
    device_download(teacher->device, teacher->host_tokens, teacher->tokens,
                    chains->drafting.count * sizeof(int32_t));
    device_wait(teacher->device);
    for (int i = 0; i < chains->drafting.count; i++) {
        Chain chain = chains->items[i];
        if (teacher->host_tokens[i] != chain.trace->tokens[chain.start + step]) continue;
        chain.match->matched = step;
        if (chain.start + step + 1 < chain.trace->length) chains->items[kept++] = chain;
    }
    chains->drafting.count = kept;
}

static Pass next_pass(Drafting *drafting, int step) {
    Chains *chains = (Chains *)drafting;
    Teacher *teacher = chains->teacher;
    keep_matching(chains);
    if (drafting->count == 0) return (Pass){0};
    RowBuffer *buffer = &teacher->drafter->network.rows;
    int shift = teacher->drafter->needs.shift, span_rows = 0;
    rows_begin(buffer);
    for (int i = 0; i < drafting->count; i++, span_rows++) {
        Chain *chain = &chains->items[i];
        if (i == 0 || chain->request_slot != chain[-1].request_slot ||
            span_rows == MAX_DRAFT_LENGTH) {
            rows_add_span(buffer, chain->request_slot, PATH_DECODE);
            span_rows = 0;
        }
        rows_add(buffer, (Row){.token = chain->trace->tokens[chain->start + step],
                               .position = chain->start - 1 + step + shift,
                               .slot = chain->first_slot + step - 1,
                               .visible = chain->start + shift,
                               .source = chain->row});
        chain->row = i;
    }
    int filled = teacher_bucket(teacher, drafting->count, teacher->chunks.capacity);
    return (Pass){.rows = rows_upload_filled(buffer, teacher->device, filled), .tail.length = step};
}

bool match_network(Teacher *teacher, Match *const *matches, Error *err) {
    const Drafter *drafter = teacher->drafter;
    Chains chains = {.drafting = {.length = teacher->job->spec.draft_length,
                                  .logits = teacher->logits,
                                  .logit_rows = HEAD_BLOCK_ROWS,
                                  .row_step = teacher_bucket(teacher, 1, HEAD_BLOCK_ROWS),
                                  .pick = pick,
                                  .next_pass = next_pass},
                     .teacher = teacher,
                     .items = NEW(Chain, teacher->chunks.capacity)};
    bool ok = true;
    for (chunks_rewind(&teacher->chunks); ok && chunks_next(&teacher->chunks);) {
        observe_chunk(&chains, matches);
        if (chains.drafting.count) drafter->type->propose(drafter, &chains.drafting);
        if (chains.drafting.count) keep_matching(&chains);
        ok = teacher_end_chunk(teacher, err);
    }
    free(chains.items);
    return ok;
}

bool match_on_host(const Job *job, const Drafter *drafter, Match *const *matches, Error *err) {
    for (size_t i = 0; i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        for (int n = trace->prompt_length; n < trace->length - 1; n++) {
            int32_t drafts[MAX_DRAFT_LENGTH];
            History history = {(int)i, trace->tokens, trace->prompt_length, n};
            int offered = drafter->type->look_up(drafter, &history, job->spec.draft_length, drafts);
            int matched = matching_prefix(drafts, trace->tokens + n + 1,
                                          min_int(offered, trace->length - 1 - n));
            matches[i][n - trace->prompt_length] = (Match){offered, matched};
        }
        if (!job_report_progress(job, "drafts", (double)(i + 1) / (double)job->traces->count, err))
            return false;
    }
    return true;
}
