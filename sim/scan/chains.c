// A network drafts from all of a chunk's positions at once. Only chains that still match go on, so
// their inputs are the recorded tokens. Each sees the shared cache up to its start, and its own
// rows.
#include "sim/scan/chains.h"

#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/spec/faults.h"
#include "sim/spec/tasks/draft.h"

typedef struct {
    const Trace *trace;
    Match *match;
    int request_slot, start; // n
    int row;                 // of its latest state
    int first_slot;          // of its private tail
} Chain;

typedef struct {
    Teacher *teacher;
    Chain *items;
    int count;
} Chains;

// Runs the rows that were built, and leaves each chain's next draft in `host_tokens`.
static void draft_once(Chains *chains, View states, int tail_length) {
    Teacher *teacher = chains->teacher;
    const Network *network = &teacher->network;
    const Forward *forward = &network->forward;
    for (int i = 0; i < chains->count; i++) rows_keep(&teacher->rows, chains->items[i].row, i);
    int filled = tail_length ? teacher_bucket(teacher, chains->count, teacher->chunks.capacity) : 0;
    Pass pass = {.rows = rows_upload_filled(&teacher->rows, teacher->device, filled),
                 .tail.length = tail_length};
    network->drafter->forward(network, &pass, states);
    forward_finish(forward, &pass, network->final_gain);
    teacher_gather_kept(teacher, forward, pass.rows.count);
    for (int first = 0; first < chains->count; first += HEAD_BLOCK_ROWS) {
        int rows = teacher_head_block(teacher, forward, network->head, first, chains->count);
        op_argmax(teacher->device, &(ArgmaxArgs){.logits = teacher->logits,
                                                 .token = teacher->tokens + first,
                                                 .rows = rows,
                                                 .vocabulary = network->head->rows});
    }
    device_download(teacher->device, teacher->host_tokens, teacher->tokens,
                    chains->count * sizeof(int32_t));
    device_wait(teacher->device);
}

// The rows that fill the shared cache are also those that give each first draft.
static void start_chains(Chains *chains, Match *const *matches) {
    Teacher *teacher = chains->teacher;
    int depth = teacher->job->spec.draft_length;
    chains->count = 0;
    rows_begin(&teacher->rows);
    for (int request_slot = 0; request_slot < teacher->chunks.piece_count; request_slot++) {
        const Piece *piece = &teacher->chunks.pieces[request_slot];
        const Trace *trace = piece->trace;
        network_add_text(&teacher->network, &teacher->rows, request_slot, trace->tokens,
                         piece->first, piece->count, piece->first_row);
        int last = piece->first + piece->count; // the round start that the last row serves
        for (int n = max_int(piece->first + 1, trace->prompt_length);
             n <= last && n < trace->length - 1; n++, chains->count++) {
            Match *match = &matches[piece->index][n - trace->prompt_length];
            match->offered = depth;
            chains->items[chains->count] =
                (Chain){.trace = trace,
                        .match = match,
                        .request_slot = request_slot,
                        .start = n,
                        .row = teacher->rows.built.count - 1 - (last - n),
                        .first_slot = teacher->first_tail_slot + chains->count * (depth - 1)};
        }
    }
}

static void keep_matching(Chains *chains, int step) {
    int kept = 0;
    for (int i = 0; i < chains->count; i++) {
        Chain chain = chains->items[i];
        if (chains->teacher->host_tokens[i] != chain.trace->tokens[chain.start + step]) continue;
        chain.match->matched = step;
        if (chain.start + step + 1 < chain.trace->length) chains->items[kept++] = chain;
    }
    chains->count = kept;
}

static void build_step_rows(Chains *chains, int step) {
    RowBuffer *buffer = &chains->teacher->rows;
    int shift = chains->teacher->network.drafter->shift, span_rows = 0;
    rows_begin(buffer);
    for (int i = 0; i < chains->count; i++, span_rows++) {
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
}

bool match_network(Teacher *teacher, Match *const *matches, Error *err) {
    const SpecOptions *spec = &teacher->job->spec;
    Chains chains = {teacher, NEW(Chain, teacher->chunks.capacity), 0};
    bool ok = true;
    for (chunks_rewind(&teacher->chunks); ok && chunks_next(&teacher->chunks);) {
        teacher_load_states(teacher);
        start_chains(&chains, matches);
        draft_once(&chains, faults_target_state(spec->faults, &teacher->forward), 0);
        for (int step = 1;; step++) {
            keep_matching(&chains, step);
            if (chains.count == 0 || step == spec->draft_length) break;
            build_step_rows(&chains, step);
            draft_once(&chains, faults_draft_state(spec->faults, &teacher->network.forward), step);
        }
        ok = teacher_end_chunk(teacher, err);
    }
    free(chains.items);
    return ok;
}

bool match_on_host(const Job *job, Match *const *matches, Error *err) {
    const Drafter *drafter = drafter_for(&job->spec);
    void *state = NULL;
    DrafterSetup setup = {&job->spec, job->traces, job->target->config.vocabulary};
    if (!drafter->open(&state, &setup, err)) return false;
    bool ok = true;
    for (size_t i = 0; ok && i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        for (int n = trace->prompt_length; n < trace->length - 1; n++) {
            int32_t drafts[MAX_DRAFT_LENGTH];
            History history = {(int)i, trace->tokens, trace->prompt_length, n};
            int offered = drafter->propose(state, &history, job->spec.draft_length, drafts);
            int matched = matching_prefix(drafts, trace->tokens + n + 1,
                                          min_int(offered, trace->length - 1 - n));
            matches[i][n - trace->prompt_length] = (Match){offered, matched};
        }
        ok = job_report_progress(job, 1, err);
    }
    drafter->close(state);
    return ok;
}
