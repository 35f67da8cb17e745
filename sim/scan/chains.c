// A network drafts from many of a chunk's positions at once. Each chain sees the shared cache up to
// its start, and its own rows in a private tail.
#include "sim/scan/chains.h"

#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/spec/logits.h"
#include "sim/spec/tasks/draft.h"

#include <string.h>

typedef struct {
    const Trace *trace;
    size_t match;            // its index
    int request_slot, start; // n
    int first_row;           // of the state that the drafter kept for it; it also numbers its tail
    int row;                 // of its latest state
    int32_t draft;           // its latest
} Chain;

typedef struct {
    Drafting drafting; // its count is that of the chains
    Teacher *teacher;
    Chain *items;
    Match *matches;
    // Optional. The last two lie as the teacher's tokens do, on the device and staged.
    float *kept_confidences, *confidences, *host_confidences;
    int step; // of the drafts that were picked last
} Chains;

// The rows that fill the shared cache also give a stepwise drafter's first drafts. Returns how many
// chains start in the chunk.
static int observe_chunk(Teacher *teacher, Chain *starts) {
    Drafter *drafter = teacher->drafter;
    RowBuffer *buffer = &drafter->network.rows;
    int count = 0;
    rows_begin(buffer);
    for (int slot = 0; slot < teacher->chunks.piece_count; slot++) {
        const Piece *piece = &teacher->chunks.pieces[slot];
        const Trace *trace = piece->trace;
        drafter_add_text(drafter, slot, trace->tokens, 0, piece->first, piece->count,
                         piece->first_row);
        int last = piece->first + piece->count; // the round start that the last row serves
        for (int n = max_int(piece->first + 1, trace->prompt_length);
             n <= last && n < trace->length - 1; n++, count++) {
            rows_keep(buffer, buffer->built.count - 1 - (last - n), count);
            starts[count] = (Chain){
                trace, teacher->states.first_rows[piece->index] + n, slot, n, count, count, 0};
        }
    }
    TargetStates states = teacher_load_states(teacher, true);
    Pass pass = {.rows = rows_upload(buffer, teacher->device)};
    drafter->type->observe(drafter, &pass, &states);
    return count;
}

// The first of `rows` that must share a span, or with 0 a later one of them.
static void add_row(RowBuffer *buffer, const Chain *chain, int rows, Row row) {
    const Rows *built = &buffer->built;
    const Span *span = built->span_count ? &built->spans[built->span_count - 1] : NULL;
    bool full = span && rows && span->row_count + rows > MAX_DRAFT_LENGTH;
    if (!span || span->request_slot != chain->request_slot || full) {
        rows_add_span(buffer, chain->request_slot, PATH_DECODE);
    }
    rows_add(buffer, row);
}

static void fetch_drafts(const Chains *chains, int count) {
    const Teacher *teacher = chains->teacher;
    device_download(teacher->device, teacher->host_tokens, teacher->tokens,
                    count * sizeof(int32_t));
    if (chains->confidences) {
        device_download(teacher->device, chains->host_confidences, chains->confidences,
                        count * sizeof(float));
    }
    device_wait(teacher->device);
}

// Takes the chain's draft from that index of those fetched. Returns whether the next is wanted: if
// it could match too, or for its confidence.
static bool judge(const Chains *chains, Chain *chain, int step, int index) {
    Match *match = &chains->matches[chain->match];
    int position = chain->start + step;
    chain->draft = chains->teacher->host_tokens[index];
    if (match->matched == step - 1 && position < chain->trace->length &&
        chain->draft == chain->trace->tokens[position])
        match->matched = step;
    if (!chains->confidences) return match->matched == step && position + 1 < chain->trace->length;
    chains->kept_confidences[chain->match * chains->drafting.length + step - 1] =
        chains->host_confidences[index];
    return true;
}

static void pick_step(Drafting *drafting, int step, const DraftLogits *logits) {
    Chains *chains = (Chains *)drafting;
    Teacher *teacher = chains->teacher;
    check_draft_logits(teacher->device, logits, NULL);
    queue_likeliest_drafts(teacher->device, logits, teacher->tokens + logits->first,
                           chains->confidences ? chains->confidences + logits->first : NULL);
    chains->step = step;
}

static void keep_wanted(Chains *chains) {
    int kept = 0;
    fetch_drafts(chains, chains->drafting.count);
    for (int i = 0; i < chains->drafting.count; i++) {
        if (judge(chains, &chains->items[i], chains->step, i))
            chains->items[kept++] = chains->items[i];
    }
    chains->drafting.count = kept;
}

static Pass next_pass(Drafting *drafting, int step) {
    Chains *chains = (Chains *)drafting;
    Teacher *teacher = chains->teacher;
    keep_wanted(chains);
    if (drafting->count == 0) return (Pass){0};
    RowBuffer *buffer = &teacher->drafter->network.rows;
    int shift = teacher->drafter->needs.shift;
    rows_begin(buffer);
    for (int i = 0; i < drafting->count; i++) {
        Chain *chain = &chains->items[i];
        add_row(buffer, chain, 1,
                (Row){.token = chain->draft,
                      .position = chain->start - 1 + step + shift,
                      .slot = teacher->first_tail_slot + chain->first_row * (drafting->length - 1) +
                              step - 1,
                      .visible = chain->start + shift,
                      .source = chain->row});
        chain->row = i;
    }
    int filled = teacher_bucket(teacher, drafting->count, teacher->chunks.capacity);
    return (Pass){.rows = rows_upload_filled(buffer, teacher->device, filled), .tail.length = step};
}

static void draft_stepwise(Chains *chains, int count) {
    const Drafter *drafter = chains->teacher->drafter;
    chains->drafting.pick = pick_step;
    chains->drafting.count = count;
    if (count) drafter->type->propose(drafter, &chains->drafting);
    if (chains->drafting.count) keep_wanted(chains);
}

// The teacher's tokens are the chains' newest ones, and then their drafts, step after step.
static Pass block_pass(Drafting *drafting) {
    Chains *chains = (Chains *)drafting;
    Teacher *teacher = chains->teacher;
    BlockShape block = teacher->drafter->needs.block;
    RowBuffer *buffer = &teacher->drafter->network.rows;
    int rows = block.lead_rows + drafting->length;
    rows_begin(buffer);
    for (int i = 0; i < drafting->count; i++) {
        const Chain *chain = &chains->items[i];
        teacher->host_tokens[i] = chain->trace->tokens[chain->start];
        for (int row = 0; row < rows; row++) {
            add_row(buffer, chain, row ? 0 : rows,
                    (Row){.token = row ? block.mask_token : teacher->host_tokens[i],
                          .position = chain->start + row,
                          .slot = teacher->first_tail_slot + i * rows + row,
                          .visible = chain->start});
        }
    }
    device_upload(teacher->device, teacher->tokens, teacher->host_tokens,
                  drafting->count * sizeof(int32_t));
    drafting->previous = teacher->tokens;
    if (chains->confidences) drafting->confidence = chains->confidences + drafting->count;
    return (Pass){.rows = rows_upload(buffer, teacher->device), .tail.length = rows};
}

static void pick_in_block(Drafting *drafting, int step, const DraftLogits *logits) {
    Teacher *teacher = ((Chains *)drafting)->teacher;
    int32_t *drafts = teacher->tokens + step * drafting->count;
    check_draft_logits(teacher->device, logits, NULL);
    queue_likeliest_drafts(teacher->device, logits, drafts, drafting->confidence);
    drafting->previous = drafts;
    if (drafting->confidence) drafting->confidence += drafting->count;
}

static void draft_blocks(Chains *chains, int count) {
    const Teacher *teacher = chains->teacher;
    const Drafter *drafter = teacher->drafter;
    Drafting *drafting = &chains->drafting;
    int at_once = HEAD_BLOCK_ROWS / (drafter->needs.block.lead_rows + drafting->length);
    drafting->pick = pick_in_block;
    device_wait(teacher->device); // for the rows that were observed
    for (; count > 0; count -= at_once, chains->items += drafting->count) {
        drafting->count = min_int(at_once, count);
        drafter->type->propose(drafter, drafting);
        fetch_drafts(chains, (1 + drafting->length) * drafting->count);
        for (int i = 0; i < drafting->count; i++) {
            for (int step = 1; step <= drafting->length; step++) {
                if (!judge(chains, &chains->items[i], step, step * drafting->count + i)) break;
            }
        }
    }
}

bool match_network(Teacher *teacher, const Matches *matches, Error *err) {
    Chain *starts = NEW(Chain, teacher->chunks.capacity);
    float *confidences = NULL, *host_confidences = NULL;
    if (teacher->job->engine.keep_confidences) {
        int room = max_int(teacher->chunks.capacity, 2 * HEAD_BLOCK_ROWS);
        confidences = POOL_NEW(&teacher->pool, float, room);
        host_confidences = STAGING_NEW(&teacher->pool, float, room);
    }
    bool ok = device_check(teacher->device, err);
    for (chunks_rewind(&teacher->chunks); ok && chunks_next(&teacher->chunks);) {
        int count = observe_chunk(teacher, starts);
        for (int length = 1; length <= MAX_DRAFT_LENGTH; length++) {
            if (!matches->by_length[length]) continue;
            Chains chains = {.drafting = {.length = length,
                                          .logits = teacher->logits,
                                          .logit_rows = HEAD_BLOCK_ROWS,
                                          .row_step = teacher_bucket(teacher, 1, HEAD_BLOCK_ROWS),
                                          .next_pass = next_pass,
                                          .block_pass = block_pass},
                             .teacher = teacher,
                             .items = starts,
                             .matches = matches->by_length[length],
                             .kept_confidences = matches->confidences[length],
                             .confidences = confidences,
                             .host_confidences = host_confidences};
            for (int i = 0; i < count; i++) chains.matches[starts[i].match].offered = length;
            (teacher->drafter->needs.block.drafts ? draft_blocks : draft_stepwise)(&chains, count);
        }
        ok = teacher_end_chunk(teacher, err);
    }
    free(starts);
    return ok;
}

bool match_on_host(const Job *job, const Drafter *drafter, const Matches *matches, Error *err) {
    int length = job->spec.draft_length;
    size_t first_row = 0;
    for (size_t i = 0; i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        for (int n = trace->prompt_length; n < trace->length - 1; n++) {
            int32_t drafts[MAX_DRAFT_LENGTH];
            History history = {(int)i, trace->tokens, trace->prompt_length, n};
            int offered = drafter->type->look_up(drafter, &history, length, drafts);
            int matched = matching_prefix(drafts, trace->tokens + n + 1,
                                          min_int(offered, trace->length - 1 - n));
            matches->by_length[length][first_row + n] = (Match){offered, matched};
            if (!offered || !matches->confidences[length]) continue;
            memcpy(matches->confidences[length] + (first_row + n) * length,
                   drafter->type->odds(drafter, &history).confidence, offered * sizeof(float));
        }
        first_row += trace_state_count(trace);
        if (!job_report_progress(job, "drafts", (double)(i + 1) / (double)job->traces->count, err))
            return false;
    }
    return true;
}
