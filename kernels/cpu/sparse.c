#include "kernels/cpu/entries.h"
#include "kernels/cpu/query_block.h"
#include "kernels/cpu/small_product.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector.h"

enum { HEADS_PER_TASK = 128 };

static DType key_type(IndexerKeys keys) {
    return keys.scales ? DTYPE_FP8 : DTYPE_FP32;
}

static int live_rows(const Rows *rows) {
    return min_int(*rows->live, rows->count);
}

static void layer_norm(const IndexRowsArgs *args, float *to, const float *from) {
    int width = args->shape.width;
    float mean = 0;
    for (int i = 0; i < width; i++) mean += from[i];
    mean /= (float)width;
    for (int i = 0; i < width; i++) to[i] = from[i] - mean;
    vector_rms_norm(to, to, args->gain, INDEXER_EPSILON, width);
    vector_add(to, args->bias, 1, width);
}

// Into row `index` of `to`. Returns the scale.
static float rotate_and_store(const IndexRowsArgs *args, int row, float *values, void *to,
                              size_t index) {
    int width = args->shape.width;
    const float *rotation = args->rotations + (size_t)args->rows.position[row] * args->rope;
    for (int pair = 0; pair < args->rope / 2; pair++, rotation += 2) {
        float *first = values + (args->interleaved ? 2 * pair : pair);
        float *second = first + (args->interleaved ? 1 : args->rope / 2), x = *first, y = *second;
        *first = x * rotation[0] - y * rotation[1];
        *second = y * rotation[0] + x * rotation[1];
    }
    float largest = 0;
    for (int i = 0; i < width; i++) largest = fmaxf(largest, fabsf(values[i]));
    float scale = args->keys.scales ? indexer_scale(largest) : 1;
    vector_scale(values, values, 1 / scale, width);
    DType type = key_type(args->keys);
    convert_from_floats((char *)to + index * width * dtype_size(type), type, values, width);
    return scale;
}

static void index_row(const void *context, int row, void *workspace) {
    const IndexRowsArgs *args = context;
    int heads = args->shape.heads, width = args->shape.width, slot = args->rows.slot[row];
    float *values = workspace;
    for (int head = 0; head < heads; head++) {
        size_t index = (size_t)row * heads + head;
        memcpy(values, row_of(args->query, row) + head * width, width * sizeof(float));
        float scale = rotate_and_store(args, row, values, args->queries, index);
        args->weights[index] *= scale / sqrtf((float)(heads * width));
    }
    if (slot == NO_SLOT) return;
    layer_norm(args, values, row_of(args->key, row));
    float scale = rotate_and_store(args, row, values, args->keys.values, slot);
    if (args->keys.scales) args->keys.scales[slot] = scale;
}

void cpu_index_rows(CpuDevice *device, const IndexRowsArgs *args) {
    if (!scratch_holds(device, &device->per_thread, args->shape.width * sizeof(float))) return;
    for_each_row(device, index_row, args, live_rows(&args->rows),
                 args->shape.heads * args->shape.width);
}

typedef struct {
    float *queries, *transposed; // [heads, width] and the reverse
    float *keys, *products;      // [KEY_TILE, width] and [KEY_TILE, heads]
    uint32_t *ranks;             // [candidates] the scores' order keys
    size_t bytes;
} SelectBuffers;

static SelectBuffers carve_select(const IndexerShape *shape, int candidates, char *workspace) {
    HostCarver carver = {.data = workspace};
    SelectBuffers buffers = {0};
    buffers.queries = carve_floats(&carver, shape->heads, shape->width);
    buffers.transposed = carve_floats(&carver, shape->width, shape->heads);
    buffers.keys = carve_floats(&carver, KEY_TILE, shape->width);
    buffers.products = carve_floats(&carver, KEY_TILE, shape->heads);
    buffers.ranks = CARVE(&carver, uint32_t, candidates);
    buffers.bytes = carver.used;
    return buffers;
}

VECTORIZED static float weigh_heads(const float *products, const float *weights, int heads) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int head = 0; head < heads; head++) {
        sum += weights[head] * (products[head] > 0 ? products[head] : 0);
    }
    return sum;
}

static void rank_candidates(const SelectEntriesArgs *args, const SelectBuffers *buffers,
                            int request_slot, int row) {
    int heads = args->shape.heads, width = args->shape.width, count = candidate_count(args, row);
    DType type = key_type(args->keys);
    size_t key_bytes = width * dtype_size(type);
    convert_to_floats(buffers->queries, (const char *)args->queries + key_bytes * heads * row, type,
                      (size_t)heads * width);
    transpose((View){buffers->transposed, heads}, (BlasMatrix){buffers->queries, width, false},
              heads, width, 1);
    for (int first = 0; first < count; first += KEY_TILE) {
        int tile = min_int(KEY_TILE, count - first);
        float scales[KEY_TILE];
        for (int i = 0; i < tile; i++) {
            int slot = candidate_slot(args, request_slot, row, first + i);
            convert_to_floats(buffers->keys + i * width,
                              (const char *)args->keys.values + slot * key_bytes, type, width);
            scales[i] = args->keys.scales ? args->keys.scales[slot] : 1;
        }
        small_multiply(&(Gemm){.left = {buffers->keys, width, false},
                               .right = {buffers->transposed, heads, false},
                               .output = {buffers->products, heads},
                               .rows = tile,
                               .columns = heads,
                               .depth = width});
        const float *weights = args->weights + (size_t)row * heads;
        for (int i = 0; i < tile; i++) {
            buffers->ranks[first + i] =
                order_key(scales[i] * weigh_heads(buffers->products + i * heads, weights, heads));
        }
    }
}

VECTORIZED static int count_above(const uint32_t *ranks, int count, uint32_t bound) {
    int above = 0;
#pragma omp simd reduction(+ : above)
    for (int i = 0; i < count; i++) above += ranks[i] > bound;
    return above;
}

// The `top_k`-th highest, found bit by bit.
static uint32_t lowest_chosen(const uint32_t *ranks, int count, int top_k) {
    uint32_t cut = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
        if (count_above(ranks, count, (cut | bit) - 1) >= top_k) cut |= bit;
    }
    return cut;
}

__attribute__((nonnull)) static void select_row(const void *context, int row, void *workspace) {
    const SelectEntriesArgs *args = context;
    const Span *span = args->rows.spans;
    while (span->row_count == 0 || row >= span->first_row + span->row_count) span++;
    int count = candidate_count(args, row), top_k = args->shape.top_k, ties = 0;
    SelectBuffers buffers = carve_select(&args->shape, count, workspace);
    uint32_t cut = 0;
    if (count > top_k) {
        rank_candidates(args, &buffers, span->request_slot, row);
        cut = lowest_chosen(buffers.ranks, count, top_k);
        ties = top_k - count_above(buffers.ranks, count, cut);
    }
    int32_t *list = slot_list(args->lists, row);
    list[0] = 0;
    for (int i = 0; i < count; i++) {
        if (count <= top_k || buffers.ranks[i] > cut || (buffers.ranks[i] == cut && ties-- > 0)) {
            list[++list[0]] = candidate_slot(args, span->request_slot, row, i);
        }
    }
}

void cpu_select_entries(CpuDevice *device, const SelectEntriesArgs *args) {
    const Rows *rows = &args->rows;
    for (int row = 0; row < live_rows(rows); row++) {
        if (rows->visible[row] <= rows->max_context) continue;
        device_fail(&device->base, "%s: a row that sees %d entries exceeds the bounds of its pass",
                    device->base.operation, rows->visible[row]);
        return;
    }
    int most = rows->max_context + args->tail.length;
    if (!scratch_holds(device, &device->per_thread, carve_select(&args->shape, most, NULL).bytes)) {
        return;
    }
    run_tasks(device, select_row, args, live_rows(rows),
              (double)rows->count * most * args->shape.heads * args->shape.width);
}

typedef struct {
    float *gathered; // [KEY_TILE, latent + rope]
    QueryBlock block;
    size_t bytes;
} SparseBuffers;

static SparseBuffers carve_attend(const MlaShape *shape, int heads, char *workspace) {
    HostCarver carver = {.data = workspace};
    SparseBuffers buffers = {carve_floats(&carver, KEY_TILE, shape->latent + shape->rope), {0}, 0};
    buffers.block = query_block_start(&carver, heads, shape->latent + shape->rope, shape->latent);
    buffers.bytes = carver.used;
    return buffers;
}

static size_t attend_bytes(const MlaShape *shape) {
    return carve_attend(shape, min_int(shape->heads, HEADS_PER_TASK), NULL).bytes;
}

static void attend_listed(const void *context, int task, void *workspace) {
    const AttendSparseArgs *args = context;
    int latent = args->shape.latent, width = latent + args->shape.rope;
    int tasks_per_row = divide_up(args->shape.heads, HEADS_PER_TASK), row = task / tasks_per_row;
    int skipped = task % tasks_per_row * HEADS_PER_TASK;
    int heads = min_int(HEADS_PER_TASK, args->shape.heads - skipped);
    size_t first_query = (size_t)row * args->shape.heads + skipped;
    float *output = (float *)args->output + first_query * latent;
    const int32_t *list = slot_list(args->lists, row);
    if (list[0] == 0) {
        memset(output, 0, sizeof(float) * heads * latent);
        return;
    }
    SparseBuffers buffers = carve_attend(&args->shape, heads, workspace);
    QueryBlock *block = &buffers.block;
    EntryFormat format = args->cache.format;
    query_block_set(block, 0, (View){(float *)args->query + first_query * width, width}, width,
                    args->scale);
    for (int head = 0; head < heads; head++) block->visible[head] = list[0];
    for (int first = 0; first < list[0]; first += KEY_TILE) {
        KeyTile tile = {.keys = buffers.gathered,
                        .values = buffers.gathered,
                        .stride = width,
                        .first = first,
                        .count = min_int(KEY_TILE, list[0] - first)};
        for (int i = 0; i < tile.count; i++) {
            const void *entry = entry_at(args->cache.entries, format, width, list[1 + first + i]);
            entry_load(buffers.gathered + i * width, entry, format, width, 0, width);
        }
        query_block_attend(block, &tile);
    }
    for (int head = 0; head < heads; head++)
        query_block_finish(block, head, output + head * latent);
}

void cpu_attend_sparse(CpuDevice *device, const AttendSparseArgs *args) {
    const MlaShape *shape = &args->shape;
    if (!scratch_holds(device, &device->per_thread, attend_bytes(shape))) return;
    int rows = live_rows(&args->rows);
    run_tasks(device, attend_listed, args, rows * divide_up(shape->heads, HEADS_PER_TASK),
              (double)rows * args->lists.stride * shape->heads * shape->latent);
}

size_t sparse_thread_bytes(const DeviceLimits *limits) {
    if (!limits->indexer.top_k) return 0;
    size_t select = carve_select(&limits->indexer, limits->context + MAX_DRAFT_LENGTH, NULL).bytes;
    size_t attend = attend_bytes(&limits->shape);
    return select > attend ? select : attend;
}
