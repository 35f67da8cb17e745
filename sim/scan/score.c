// The target's view of every recorded output token.
#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/scan/teacher.h"
#include "sim/spec/logits.h"

// The first of a piece's positions that predicts an output token.
static int first_scored(const Piece *piece) {
    return max_int(piece->first, piece->trace->prompt_length - 1);
}

// Returns how many rows there are.
static int mark_scored_rows(Teacher *teacher) {
    int count = 0;
    teacher_build_rows(teacher);
    for (int i = 0; i < teacher->chunks.piece_count; i++) {
        const Piece *piece = &teacher->chunks.pieces[i];
        for (int p = first_scored(piece); p < piece->first + piece->count; p++, count++) {
            rows_keep(&teacher->rows, piece->first_row + p - piece->first, count);
            teacher->host_tokens[count] = piece->trace->tokens[p + 1];
            teacher->host_sampling[count] = job_sampling(teacher->job, piece->trace);
        }
    }
    return count;
}

static void queue_scores(Teacher *teacher, int count) {
    Device *device = teacher->device;
    const Weight *head = &teacher->job->target->head;
    rows_upload(&teacher->rows, device);
    device_upload(device, teacher->tokens, teacher->host_tokens, count * sizeof(int32_t));
    device_upload(device, teacher->sampling, teacher->host_sampling, count * sizeof(Sampling));
    teacher_load_states(teacher, false);
    const Forward *forward = &teacher->forward;
    op_copy_rows(device, &(CopyRowsArgs){.input = forward->normed,
                                         .output = forward->update,
                                         .to = row_buffer_destinations(&teacher->rows),
                                         .rows = teacher->chunks.rows,
                                         .width = forward->config->hidden});
    for (int first = 0; first < count; first += HEAD_BLOCK_ROWS) {
        int rows = min_int(HEAD_BLOCK_ROWS, count - first);
        forward_logits(forward, head, view_from(forward, forward->update, first, 0),
                       teacher_bucket(teacher, rows, HEAD_BLOCK_ROWS), teacher->logits);
        check_target_logits(device, teacher->logits, rows, head->rows, NULL);
        op_token_stats(device, &(TokenStatsArgs){.logits = teacher->logits,
                                                 .token = teacher->tokens + first,
                                                 .sampling = teacher->sampling + first,
                                                 .stats = teacher->stats + first,
                                                 .rows = rows,
                                                 .vocabulary = head->rows});
    }
    device_download(device, teacher->host_stats, teacher->stats, count * sizeof(TokenStats));
}

bool teacher_score(Teacher *teacher, TokenVisitor *visit, void *context, Error *err) {
    for (chunks_rewind(&teacher->chunks); chunks_next(&teacher->chunks);) {
        queue_scores(teacher, mark_scored_rows(teacher));
        if (!teacher_end_chunk(teacher, err)) return false;
        const TokenStats *stats = teacher->host_stats;
        for (int i = 0; i < teacher->chunks.piece_count; i++) {
            const Piece *piece = &teacher->chunks.pieces[i];
            for (int p = first_scored(piece); p < piece->first + piece->count; p++) {
                visit(context, piece->index, stats++);
            }
        }
    }
    return true;
}

static void keep_logprob(void *context, size_t trace, const TokenStats *stats) {
    (void)trace;
    float **next = context;
    *(*next)++ = stats->logprob;
}

bool engine_score(const Job *job, float **logprobs, Error *err) {
    *logprobs = NULL;
    if (model_is_made_up(&job->target->options)) {
        return error_input(err, "scores need the whole checkpoint, not synthetic weights, "
                                "tensor_parallel or fewer layers");
    }
    Job plain = *job;
    plain.spec = (SpecOptions){0};
    plain.engine.mode = MODE_SCAN;
    size_t count = 0;
    for (size_t i = 0; i < job->traces->count; i++) {
        count += job->traces->items[i].length - job->traces->items[i].prompt_length;
    }
    MemoryPlan memory;
    Teacher teacher = {0};
    float *all = NEW(float, count), *next = all;
    bool ok = job_check(&plain, &memory, err) && teacher_open(&teacher, &plain, NULL, err) &&
              teacher_score(&teacher, keep_logprob, &next, err);
    teacher_close(&teacher);
    if (!ok) free(all);
    *logprobs = ok ? all : NULL;
    return ok;
}
