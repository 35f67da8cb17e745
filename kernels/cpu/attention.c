#include "kernels/cpu/context.h"
#include "kernels/cpu/small_product.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector.h"

// Queries per task. On the decode path they are (row, head) pairs, which share their keys; on the
// others they are rows of one head, and each block expands the context anew.
enum { LATENT_LANES = 128, HEAD_LANES = 1024 };

static int head_width(const MlaShape *shape) {
    return shape->nope + shape->rope + shape->value;
}

typedef struct {
    float *gathered; // [KEY_TILE, latent + rope or head_width]
    float *expanded; // [KEY_TILE, (rope | nope | value)]
    float *kv_b;     // one head's, transposed: [latent, nope + value]
    HostCarver rest; // for the query block
} ExpandedBuffers;

static ExpandedBuffers carve_buffers(const MlaShape *shape, char *workspace) {
    ExpandedBuffers buffers = {.rest = {.data = workspace}};
    int widest = max_int(shape->latent + shape->rope, head_width(shape));
    buffers.gathered = carve_floats(&buffers.rest, KEY_TILE, widest);
    buffers.expanded = carve_floats(&buffers.rest, KEY_TILE, head_width(shape));
    buffers.kv_b = carve_floats(&buffers.rest, shape->latent, shape->nope + shape->value);
    return buffers;
}

size_t attention_thread_bytes(const MlaShape *shape) {
    HostCarver latent = carve_buffers(shape, NULL).rest, head = latent;
    query_block_start(&latent, LATENT_LANES, shape->latent + shape->rope, shape->latent);
    query_block_start(&head, HEAD_LANES, shape->nope + shape->rope, shape->value);
    return latent.used > head.used ? latent.used : head.used;
}

static void run_attention(CpuDevice *device, Task *task, const void *args, int tasks_per_span,
                          const Rows *rows, const MlaShape *shape) {
    if (!scratch_holds(device, &device->per_thread, attention_thread_bytes(shape))) return;
    double work = (double)rows->count * rows->max_context * shape->heads * shape->latent;
    run_tasks(device, task, args, rows->span_count * tasks_per_span, work);
}

static int latent_blocks(const AttendLatentArgs *args) {
    return divide_up(args->rows.decode_query_length * args->shape.heads, LATENT_LANES);
}

static void attend_latent_block(const void *task_context, int index, void *workspace) {
    const AttendLatentArgs *args = task_context;
    const Span *span = &args->rows.spans[index / latent_blocks(args)];
    int heads = args->shape.heads, latent = args->shape.latent, width = latent + args->shape.rope;
    int skipped = index % latent_blocks(args) * LATENT_LANES;
    int lanes = min_int(LATENT_LANES, span->row_count * heads - skipped);
    if (span->path != PATH_DECODE || lanes <= 0) return;

    ExpandedBuffers buffers = carve_buffers(&args->shape, workspace);
    QueryBlock block = query_block_start(&buffers.rest, lanes, width, latent);
    size_t first_query = (size_t)span->first_row * heads + skipped;
    View queries = {(float *)args->query + first_query * width, width};
    query_block_set(&block, 0, queries, width, args->scale);
    for (int lane = 0; lane < lanes; lane++) {
        block.visible[lane] = args->rows.visible[(first_query + lane) / heads];
    }
    Context context = {&args->cache, span->request_slot, block.visible[lanes - 1], .columns = width,
                       .gathered = buffers.gathered};
    for (int first = 0; first < context.length; first += KEY_TILE) {
        KeyTile tile = context_tile(&context, first);
        query_block_attend(&block, &tile);
    }
    for (int lane = 0; lane < lanes; lane++) {
        float *output = (float *)args->output + (first_query + lane) * latent;
        float lse = query_block_finish(&block, lane, output);
        if (args->lse) args->lse[first_query + lane] = lse;
    }
}

void cpu_plan_attention(CpuDevice *device, const AttendLatentArgs *args) {
    (void)device, (void)args; // threads take tasks as they come free, which needs no plan
}

void cpu_attend_latent(CpuDevice *device, const AttendLatentArgs *args) {
    if (!spans_fit(device, &args->rows, PATH_DECODE)) return;
    run_attention(device, attend_latent_block, args, latent_blocks(args), &args->rows,
                  &args->shape);
}

static void attend_tail_row(const void *context, int row, void *workspace) {
    const AttendTailArgs *tail = context;
    const AttendLatentArgs *args = &tail->shared;
    int latent = args->shape.latent, width = latent + args->shape.rope;
    KeyRange slots = tail_slots(tail->tail, row, args->rows.slot[row], 0);
    Context entries = {&args->cache, .columns = width, .gathered = workspace};
    TailKeys keys = context_tail(&entries, slots, width, 0, latent);
    for (int head = 0; head < args->shape.heads; head++) {
        size_t index = (size_t)row * args->shape.heads + head;
        args->lse[index] =
            merge_tail(&keys, (const float *)args->query + index * width, args->scale,
                       (float *)args->output + index * latent, args->lse[index]);
    }
}

void cpu_attend_tail(CpuDevice *device, const AttendTailArgs *args) {
    const AttendLatentArgs *shared = &args->shared;
    if (!scratch_holds(device, &device->per_thread, attention_thread_bytes(&shared->shape))) return;
    for_each_row(device, attend_tail_row, args, min_int(*shared->rows.live, shared->rows.count),
                 shared->shape.heads * shared->shape.latent * args->tail.length);
}

// Attention head by head, over cached keys and values or, given `kv_b`, over expanded latents.
typedef struct {
    AttendHeadsArgs args;
    const Weight *kv_b;
    int blocks; // per span and head
} ByHead;

static void transpose_kv_b(const ExpandedBuffers *buffers, const ByHead *work, int head) {
    int outputs = work->args.shape.nope + work->args.shape.value;
    int latent = work->args.shape.latent;
    for (int first = 0; first < outputs; first += KEY_TILE) {
        int count = min_int(KEY_TILE, outputs - first);
        weight_rows_to_floats(buffers->gathered, work->kv_b, head * outputs + first, count);
        transpose((View){buffers->kv_b + first, outputs},
                  (BlasMatrix){buffers->gathered, latent, false}, count, latent, 1);
    }
}

// The rope part goes first, so that one product can write both the rest of the key and the value.
static void expand_tile(KeyTile *tile, const ExpandedBuffers *buffers, const MlaShape *shape) {
    int width = head_width(shape), outputs = shape->nope + shape->value;
    small_multiply(&(Gemm){.left = {tile->keys, tile->stride, false},
                           .right = {buffers->kv_b, outputs, false},
                           .output = {buffers->expanded + shape->rope, width},
                           .rows = tile->count,
                           .columns = outputs,
                           .depth = shape->latent});
    for (int i = 0; i < tile->count; i++) {
        memcpy(buffers->expanded + i * width, tile->keys + i * tile->stride + shape->latent,
               shape->rope * sizeof(float));
    }
    tile->keys = buffers->expanded;
    tile->stride = width;
}

static void attend_head_block(const void *task_context, int index, void *workspace) {
    const ByHead *work = task_context;
    const AttendHeadsArgs *args = &work->args;
    const MlaShape *shape = &args->shape;
    const Span *span = &args->rows.spans[index / shape->heads / work->blocks];
    int head = index % shape->heads, skipped = index / shape->heads % work->blocks * HEAD_LANES;
    int lanes = min_int(HEAD_LANES, span->row_count - skipped),
        first_row = span->first_row + skipped;
    if (lanes <= 0 || (work->kv_b && span->path != PATH_PREFILL)) return;

    ExpandedBuffers buffers = carve_buffers(shape, workspace);
    int nope = shape->nope, rope = shape->rope;
    QueryBlock block = query_block_start(&buffers.rest, lanes, nope + rope, shape->value);
    float *query = head_of(args->query, first_row, head);
    int64_t stride = args->query.row_stride;
    query_block_set(&block, work->kv_b ? rope : 0, (View){query, stride}, nope, args->scale);
    query_block_set(&block, work->kv_b ? 0 : nope, (View){query + nope, stride}, rope, args->scale);
    memcpy(block.visible, args->rows.visible + first_row, lanes * sizeof *block.visible);
    Context context = {&args->cache,
                       span->request_slot,
                       block.visible[lanes - 1],
                       .first_column = work->kv_b ? 0 : head * head_width(shape),
                       .columns = work->kv_b ? shape->latent + rope : head_width(shape),
                       .gathered = buffers.gathered};
    if (work->kv_b) transpose_kv_b(&buffers, work, head);
    for (int first = 0; first < context.length; first += KEY_TILE) {
        KeyTile tile = context_tile(&context, first);
        if (work->kv_b) expand_tile(&tile, &buffers, shape);
        tile.values = tile.keys + nope + rope;
        query_block_attend(&block, &tile);
    }
    for (int lane = 0; lane < lanes; lane++) {
        query_block_finish(&block, lane, head_of(args->output, first_row + lane, head));
    }
}

static void attend_by_head(CpuDevice *device, const AttendHeadsArgs *args, const Weight *kv_b) {
    const Rows *rows = &args->rows;
    if (!spans_fit(device, rows, PATH_PREFILL)) return;
    int longest = max_int(rows->prefill_query_length, rows->decode_query_length);
    ByHead work = {*args, kv_b, divide_up(longest, HEAD_LANES)};
    run_attention(device, attend_head_block, &work, work.blocks * args->shape.heads, rows,
                  &args->shape);
}

void cpu_attend_expanded(CpuDevice *device, const AttendExpandedArgs *args) {
    AttendHeadsArgs heads = {args->query, args->output, args->cache, args->rows,
                             args->shape, args->scale,  args->kernel};
    attend_by_head(device, &heads, &args->kv_b);
}

void cpu_attend_heads(CpuDevice *device, const AttendHeadsArgs *args) {
    if (spans_fit(device, &args->rows, PATH_DECODE)) attend_by_head(device, args, NULL);
}
