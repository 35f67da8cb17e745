#include "tests/support/latent.h"

LatentCall latent_call(Rig *rig, PagedBatch batch, MlaShape shape, float sharpness) {
    int width = shape.latent + shape.rope;
    size_t rows = batch.rows.count, queries = rows * shape.heads;
    LatentCall call = {.batch = batch};
    call.query = rig_random(rig, rig->type, queries, width, 1);
    call.output = rig_poisoned(rig, rig->type, queries, shape.latent);
    call.lse = rig_poisoned(rig, DTYPE_FP32, rows, shape.heads);
    call.args = (AttendLatentArgs){.query = call.query.data,
                                   .output = call.output.data,
                                   .lse = call.lse.data,
                                   .cache = batch.cache,
                                   .rows = batch.rows,
                                   .shape = shape,
                                   .scale = sharpness / sqrtf((float)width)};
    paged_batch_reserve(rig, &batch, shape);
    return call;
}

EntryFormat latent_format(CacheEncoding encoding, int rope) {
    return (EntryFormat){encoding, encoding == CACHE_FP8_TILES ? rope : 0, .scale = 0.37f};
}

static void reference_row(LatentCall *call, int request_slot, int row, int tail) {
    const PagedBatch *batch = &call->batch;
    int heads = call->args.shape.heads, visible = batch->host_rows.visible[row];
    for (int index = row * heads; index < (row + 1) * heads; index++) {
        ReferenceSoftmax softmax =
            reference_softmax(array_row(&call->output, index), call->args.shape.latent);
        for (int key = 0; key < visible + tail; key++) {
            const double *entry =
                key < visible
                    ? paged_entry(batch, request_slot, key)
                    : array_row(&batch->entries, batch->host_rows.slot[row] - (key - visible));
            double score = reference_dot(array_row(&call->query, index), entry, batch->cache.width);
            reference_softmax_add(&softmax, call->args.scale * score, entry);
        }
        call->lse.values[index] = reference_softmax_finish(&softmax);
    }
}

void latent_reference(LatentCall *call, int tail) {
    const Rows *rows = &call->batch.host_rows;
    for (const Span *span = rows->spans; span < rows->spans + rows->span_count; span++) {
        for (int i = 0; span->path == PATH_DECODE && i < span->row_count; i++) {
            reference_row(call, span->request_slot, span->first_row + i, tail);
        }
    }
}
