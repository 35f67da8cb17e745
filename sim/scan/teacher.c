#include "sim/scan/teacher.h"

#include "base/file.h"
#include "sim/engine/job.h"
#include "sim/scan/layer_stream.h"
#include "sim/spec/target.h"

// A CPU is fastest on chunks that stay in its cache, as long as each expert gets enough rows.
enum { CPU_CHUNK_ROWS = 256, CPU_ROWS_PER_EXPERT = 64 };

static int chunk_limit(const Job *job) {
    if (device_info(job->target->device)->kind != DEVICE_CPU) return job->engine.prefill_chunk;
    const Routing *routing = &job->target->config.routing;
    int for_experts = CPU_ROWS_PER_EXPERT * routing->experts / max_int(routing->top_k, 1);
    return min_int(job->engine.prefill_chunk, max_int(CPU_CHUNK_ROWS, for_experts));
}

static int chunk_capacity(const Job *job) {
    int64_t rows = 1;
    for (size_t i = 0; i < job->traces->count; i++)
        rows += trace_state_count(&job->traces->items[i]);
    return rows < chunk_limit(job) ? (int)rows : chunk_limit(job);
}

// With no device, it only counts.
static void allocate_all(Teacher *teacher, const Job *job, Drafter *drafter, Device *device) {
    *teacher =
        (Teacher){.job = job, .drafter = drafter, .device = device, .pool = {.device = device}};
    Pool *pool = &teacher->pool;
    const Model *target = job->target;
    int rows = chunk_capacity(job),
        depth = drafter_is_network(drafter) ? job->spec.draft_length : 0;
    DrafterNeeds needs = drafter_needs(drafter);
    PageGeometry pages = chunks_geometry(job->traces, rows, depth);
    teacher->chunks = (Chunks){.traces = job->traces,
                               .table = &teacher->table,
                               .device = device,
                               .capacity = rows,
                               .ring_pages = pages.pages};
    teacher->first_tail_slot = pages.pages * pages.page_size;
    pages.pages += divide_up(needs.block.drafts ? HEAD_BLOCK_ROWS : rows * max_int(depth - 1, 0),
                             pages.page_size);
    block_table_allocate(&teacher->table, pool, pages);
    ForwardSetup shape = {.rows = round_up(rows + MAX_PIECES, HEAD_BLOCK_ROWS),
                          .spans = rows / MAX_DRAFT_LENGTH + MAX_PIECES,
                          .context = pages.pages_per_request * pages.page_size,
                          .decode_kernel = job->engine.decode_kernel};
    forward_allocate(&teacher->forward, pool, target, shape);
    forward_allocate_cache(&teacher->forward, &teacher->cache, pool, &teacher->table, ANY_LAYER, 1);
    row_buffer_allocate(&teacher->rows, pool, shape.rows, shape.spans);
    teacher->logits = POOL_NEW(pool, float, (size_t)HEAD_BLOCK_ROWS * target->config.head_rows);
    teacher->tapped = forward_new_view(&teacher->forward, pool, shape.rows,
                                       needs.taps.count * target->config.hidden);
    int tokens = max_int(rows, 2 * HEAD_BLOCK_ROWS); // blocks' drafts, and the tokens before them
    teacher->tokens = POOL_NEW(pool, int32_t, tokens);
    teacher->host_tokens = STAGING_NEW(pool, int32_t, tokens);
    teacher->sampling = POOL_NEW(pool, Sampling, rows);
    teacher->host_sampling = STAGING_NEW(pool, Sampling, rows);
    teacher->stats = POOL_NEW(pool, TokenStats, rows);
    teacher->host_stats = STAGING_NEW(pool, TokenStats, rows);
    shape.decode_rows = needs.block.drafts ? HEAD_BLOCK_ROWS : rows;
    if (needs.block.drafts) shape.spans = max_int(shape.spans, HEAD_BLOCK_ROWS);
    drafter_allocate(drafter, pool, &(DraftRoom){shape, &teacher->table, rows});
}

bool teacher_plan(const Job *job, Drafter *drafter, MemoryPlan *memory, Error *err) {
    if (!states_check_taps(job, drafter_needs(drafter).taps, err)) return false;
    Teacher sized;
    allocate_all(&sized, job, drafter, NULL);
    const Model *target = job->target;
    *memory = (MemoryPlan){.weights = job_weight_bytes(job, MODEL_ENDS) +
                                      drafter_needs(drafter).weight_bytes,
                           .working = sized.pool.bytes + forward_scratch_bytes(&sized.forward),
                           .cache_bytes_per_token = cache_token_bytes(&sized.cache),
                           .cache_tokens = sized.first_tail_slot};
    if (!target->layers) memory->weights += target->bytes.largest_layer;
    memory->working += drafter_scratch_bytes(drafter);
    return job_fit_memory(job, MODEL_ENDS, 1, memory, err);
}

static char *host_states(const Teacher *teacher, int plane) {
    const States *states = &teacher->states;
    return states->planes[plane].data + teacher->chunks.first_state * states->row_bytes;
}

static View device_states(const Teacher *teacher, int plane) {
    const States *states = &teacher->states;
    size_t offset = plane * states->bytes + teacher->chunks.first_state * states->row_bytes;
    return (View){teacher->device_states + offset, teacher->forward.config->hidden};
}

static void copy_states(const Teacher *teacher, View from, View to) {
    op_copy_rows(teacher->device, &(CopyRowsArgs){.input = from,
                                                  .output = to,
                                                  .rows = teacher->chunks.rows,
                                                  .width = teacher->forward.config->hidden});
}

// The chunk's part of the first plane goes to the residual, and a tap's to its columns.
static void load_plane(const Teacher *teacher, int plane) {
    const Forward *forward = &teacher->forward;
    if (!teacher->device_states) {
        upload_state_plane(forward, teacher->tapped, plane, host_states(teacher, plane),
                           teacher->chunks.rows);
        return;
    }
    copy_states(teacher, device_states(teacher, plane),
                plane
                    ? view_from(forward, teacher->tapped, 0, (plane - 1) * forward->config->hidden)
                    : forward->residual);
}

static void store_plane(const Teacher *teacher, int plane) {
    View residual = teacher->forward.residual;
    if (teacher->device_states) {
        copy_states(teacher, residual, device_states(teacher, plane));
    } else {
        device_download(teacher->device, host_states(teacher, plane), residual.data,
                        teacher->chunks.rows * teacher->states.row_bytes);
    }
}

TargetStates teacher_load_states(Teacher *teacher, bool with_taps) {
    const Forward *forward = &teacher->forward;
    int taps = with_taps ? drafter_needs(teacher->drafter).taps.count : 0;
    for (int i = 0; i <= taps; i++) load_plane(teacher, i);
    forward_finish(forward, &(Pass){.rows.count = teacher->chunks.rows},
                   teacher->job->target->final_gain);
    return (TargetStates){forward->residual, forward->normed, teacher->tapped};
}

bool teacher_end_chunk(Teacher *teacher, Error *err) {
    device_wait(teacher->device);
    size_t done = teacher->chunks.first_state + teacher->chunks.rows;
    size_t all = teacher->states.first_rows[teacher->job->traces->count];
    double passes = teacher->passes_done + (double)done / (double)all;
    teacher->passes_done += done == all;
    return job_report_progress(teacher->job, "scan", passes / teacher->passes, err);
}

void teacher_build_rows(Teacher *teacher) {
    rows_begin(&teacher->rows);
    for (int request_slot = 0; request_slot < teacher->chunks.piece_count; request_slot++) {
        const Piece *piece = &teacher->chunks.pieces[request_slot];
        rows_add_span(&teacher->rows, request_slot, PATH_PREFILL);
        for (int p = piece->first; p < piece->first + piece->count; p++) {
            rows_add(&teacher->rows,
                     causal_row(&teacher->table, request_slot, piece->trace->tokens[p], p));
        }
    }
}

static bool shares_lists(const ModelConfig *config, int layer) {
    return config->mla.indexer.top_k && layer < config->layers && !config->has_indexer[layer];
}

static size_t list_bytes(const Teacher *teacher, size_t rows) {
    return rows * teacher->forward.lists.stride * dtype_size(teacher->forward.dtype);
}

// Sparse attention's lists wait on the host for the layers that share them. They name slots, which
// every layer assigns alike.
static bool make_room_for_lists(Teacher *teacher, int layer, Error *err) {
    if (teacher->lists || !shares_lists(teacher->forward.config, layer + 1)) return true;
    size_t rows = teacher->states.first_rows[teacher->job->traces->count];
    teacher->lists = try_allocate(list_bytes(teacher, rows + 1), 1, err);
    return teacher->lists ||
           error_prefix(err, "sparse attention's lists (scan fewer traces at a time)");
}

static void forward_with_lists(Teacher *teacher, const LayerWeights *weights, Pass *pass) {
    const Forward *forward = &teacher->forward;
    size_t offset = list_bytes(teacher, teacher->chunks.first_state);
    size_t bytes = list_bytes(teacher, teacher->chunks.rows);
    bool shares = shares_lists(forward->config, weights->index);
    if (shares) device_upload(teacher->device, forward->lists.data, teacher->lists + offset, bytes);
    layer_forward(forward, weights, pass);
    if (!shares && shares_lists(forward->config, weights->index + 1)) {
        device_download(teacher->device, teacher->lists + offset, forward->lists.data, bytes);
    }
}

// To every plane that wants the state before that layer.
static void store_taps(const Teacher *teacher, int tap) {
    for (int i = 1; i < teacher->states.count; i++) {
        if (teacher->states.planes[i].tap == tap) store_plane(teacher, i);
    }
}

// The first plane carries the states from layer to layer.
static bool run_layer(Teacher *teacher, const LayerWeights *weights, int layer, Error *err) {
    const Forward *forward = &teacher->forward;
    for (chunks_rewind(&teacher->chunks); chunks_next(&teacher->chunks);) {
        teacher_build_rows(teacher);
        Pass pass = {.rows = rows_upload(&teacher->rows, teacher->device),
                     .cache = cache_layer(&teacher->cache, 0)};
        if (layer == 0) {
            forward_embed(forward, &teacher->job->target->embedding, &pass.rows);
            store_taps(teacher, 0);
        } else {
            load_plane(teacher, 0);
        }
        forward_with_lists(teacher, weights, &pass);
        forward_finish(forward, &pass, NULL);
        store_plane(teacher, 0);
        store_taps(teacher, layer + 1);
        if (!teacher_end_chunk(teacher, err)) return false;
    }
    return true;
}

// Spare GPU memory holds the states if it can, and then the next layer. Neither changes a result.
static bool place_states(Teacher *teacher, LayerStream *layers, Error *err) {
    States *states = &teacher->states;
    if (device_info(teacher->device)->kind == DEVICE_CUDA) {
        size_t available = device_free_bytes(teacher->device), all = states->count * states->bytes;
        size_t layer = layers->model->bytes.largest_layer, needed = GPU_RESERVE + layer;
        if (needed + all <= available) {
            teacher->device_states = pool_allocate(&teacher->pool, all);
            needed += all;
        }
        layers->loads_ahead = needed + layer <= available;
    }
    return teacher->device_states || states_allocate(states, err);
}

static bool compute_states(Teacher *teacher, Error *err) {
    LayerStream layers = {.model = teacher->job->target};
    int count = layers.model->config.layers;
    teacher->passes += count;
    bool ok = place_states(teacher, &layers, err);
    for (int layer = 0; ok && layer < count; layer++) {
        const LayerWeights *weights = layer_stream_next(&layers, err);
        ok = weights && make_room_for_lists(teacher, layer, err) &&
             run_layer(teacher, weights, layer, err);
    }
    layer_stream_close(&layers);
    return ok;
}

static bool bring_states_to_host(Teacher *teacher, Error *err) {
    States *states = &teacher->states;
    if (!states_allocate(states, err)) return false;
    for (int i = 0; teacher->device_states && i < states->count; i++) {
        device_download(teacher->device, states->planes[i].data,
                        teacher->device_states + i * states->bytes, states->bytes);
    }
    device_wait(teacher->device);
    return device_check(teacher->device, err);
}

bool teacher_open(Teacher *teacher, const Job *job, Drafter *drafter, Error *err) {
    if (!job_load(job, MODEL_ENDS, err)) return false;
    allocate_all(teacher, job, drafter, job->target->device);
    if (!device_check(teacher->device, err)) return false;
    forward_prepare(&teacher->forward);
    if (!drafter_prepare(drafter, &teacher->pool, err)) return false;
    teacher->passes = drafter_is_network(drafter) ? 2 : 1;
    States *states = &teacher->states;
    Numbers taps = drafter_needs(drafter).taps;
    states_lay_out(states, job, taps);
    if (!uses_saved_states(&job->engine)) return compute_states(teacher, err);
    if (!folder_create(job->engine.states, err) || !states_read(states, job, err)) return false;
    if (states_are_complete(states)) return true;
    states_free(states);
    states_lay_out(states, job, taps);
    return compute_states(teacher, err) && bring_states_to_host(teacher, err) &&
           states_save(states, job, err);
}

void teacher_close(Teacher *teacher) {
    if (!teacher->device) return;
    device_wait(teacher->device);
    states_free(&teacher->states);
    free(teacher->lists);
    pool_release(&teacher->pool);
    device_release_scratch(teacher->device);
    *teacher = (Teacher){0};
}

// cuBLAS spends longer choosing a kernel for a new shape than a GPU does on the spare rows.
int teacher_bucket(const Teacher *teacher, int rows, int limit) {
    enum { CPU_STEP = 4, GPU_FACTOR = 4 };
    if (device_info(teacher->device)->kind == DEVICE_CPU)
        return min_int(round_up(rows, CPU_STEP), limit);
    int bucket = HEAD_BLOCK_ROWS;
    while (bucket < rows) bucket *= GPU_FACTOR;
    return min_int(bucket, limit);
}
