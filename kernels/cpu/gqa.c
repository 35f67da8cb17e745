// Grouped-query attention.
#include "kernels/cpu/context.h"
#include "kernels/cpu/entries.h"
#include "kernels/cpu/vector.h"

enum { GQA_LANES = 256 }; // per task: (row, head) pairs that share their keys

static void add_bias(float *to, const float *from, const float *bias, int first, int size) {
    memmove(to, from + first, size * sizeof *to);
    if (bias) vector_add(to, bias + first, 1, size);
}

static void normalise_and_rotate(const GqaRopeAndCacheArgs *args, int row, float *head,
                                 const float *gain) {
    int size = args->shape.head_size;
    if (gain) vector_rms_norm(head, head, gain, args->epsilon, size);
    vector_rotate(head, head, args->rotations + (size_t)args->rows.position[row] * size,
                  args->interleaved, size);
}

static void rope_and_cache_row(const void *context, int row, void *workspace) {
    const GqaRopeAndCacheArgs *args = context;
    int size = args->shape.head_size, keys = args->shape.key_heads * size;
    for (int first = 0; args->query.data && first < args->shape.heads * size; first += size) {
        float *query = row_of(args->query, row);
        add_bias(query + first, query, args->query_bias, first, size);
        normalise_and_rotate(args, row, query + first, args->query_gain);
    }
    if (args->rows.slot[row] == NO_SLOT) return;
    const float *from = row_of(args->key_value, row);
    EntryFormat format = args->cache_format;
    bool plain = format.encoding == CACHE_PLAIN;
    void *entry = entry_at(args->cache_entries, format, 2 * keys, args->rows.slot[row]);
    for (int first = 0; first < keys; first += size) {
        float *key = plain ? (float *)entry + 2 * first : workspace;
        add_bias(key, from, args->key_value_bias, first, size);
        normalise_and_rotate(args, row, key, args->key_gain);
        add_bias(key + size, from, args->key_value_bias, keys + first, size);
        for (int i = 0; !plain && i < 2 * size; i++) {
            ((uint8_t *)entry)[2 * first + i] =
                entry_code(key[i], i < size ? format.scale : format.value_scale);
        }
    }
}

void cpu_gqa_rope_and_cache(CpuDevice *device, const GqaRopeAndCacheArgs *args) {
    const GqaShape *shape = &args->shape;
    size_t needed =
        args->cache_format.encoding == CACHE_PLAIN ? 0 : 2 * sizeof(float) * shape->head_size;
    if (!scratch_holds(device, &device->per_thread, needed)) return;
    for_each_row(device, rope_and_cache_row, args, args->rows.count,
                 (shape->heads + 2 * shape->key_heads) * shape->head_size);
}

typedef struct {
    float *gathered; // [KEY_TILE, (key | value)]
    float *queries;  // [lanes, head_size]
    KeyRange *seen;  // [lanes]
    QueryBlock block;
} GqaScratch;

static GqaScratch carve_buffers(HostCarver *carver, int lanes, int size) {
    GqaScratch buffers;
    buffers.gathered = carve_floats(carver, KEY_TILE, 2 * size);
    buffers.queries = carve_floats(carver, lanes, size);
    buffers.seen = CARVE(carver, KeyRange, lanes);
    buffers.block = query_block_start(carver, lanes, size, size);
    return buffers;
}

size_t gqa_thread_bytes(const GqaShape *shape) {
    HostCarver carver = {0};
    carve_buffers(&carver, GQA_LANES, shape->head_size);
    return carver.used;
}

static int group_size(const AttendGqaArgs *args) {
    return args->shape.heads / args->shape.key_heads;
}

static int blocks_per_span(const AttendGqaArgs *args) {
    int longest = max_int(args->rows.decode_query_length, args->rows.prefill_query_length);
    return divide_up(longest * group_size(args), GQA_LANES);
}

// A query is row * group + its head's place in the group.
static float *head_of_query(const AttendGqaArgs *args, View view, int query, int key_head) {
    int group = group_size(args);
    return row_of(view, query / group) + (key_head * group + query % group) * args->shape.head_size;
}

__attribute__((nonnull)) static void attend_block(const void *task_context, int index,
                                                  void *workspace) {
    const AttendGqaArgs *args = task_context;
    int size = args->shape.head_size, group = group_size(args), blocks = blocks_per_span(args);
    int key_head = index % args->shape.key_heads, place = index / args->shape.key_heads;
    const Span *span = &args->rows.spans[place / blocks];
    int skipped = place % blocks * GQA_LANES, first_query = span->first_row * group + skipped;
    int lanes = min_int(GQA_LANES, span->row_count * group - skipped);
    if (lanes <= 0) return;

    GqaScratch buffers = carve_buffers(&(HostCarver){.data = workspace}, lanes, size);
    QueryBlock *block = &buffers.block;
    KeyRange any_sees = {INT32_MAX, 0};
    for (int lane = 0; lane < lanes; lane++) {
        int query = first_query + lane;
        vector_scale(buffers.queries + lane * size,
                     head_of_query(args, args->query, query, key_head), 1, size);
        block->visible[lane] = args->rows.visible[query / group];
        KeyRange seen = buffers.seen[lane] =
            visible_entries(&args->rows, query / group, args->window);
        any_sees = (KeyRange){min_int(any_sees.first, seen.first), max_int(any_sees.end, seen.end)};
    }
    if (args->window) block->windows = buffers.seen;
    query_block_set(block, 0, (View){buffers.queries, size}, size, args->scale);

    Context context = {&args->cache, span->request_slot, any_sees.end, key_head * 2 * size,
                       2 * size,     buffers.gathered,   size};
    for (int first = any_sees.first; first < any_sees.end; first += KEY_TILE) {
        KeyTile tile = context_tile(&context, first);
        tile.values = tile.keys + size;
        query_block_attend(block, &tile);
    }

    for (int lane = 0; lane < lanes; lane++) {
        int row = (first_query + lane) / group;
        float *output = head_of_query(args, args->output, first_query + lane, key_head);
        float lse = query_block_finish(block, lane, output);
        if (args->tail.length == 0) continue;
        KeyRange slots = tail_slots(args->tail, row, args->rows.slot[row], args->window);
        TailKeys tail = context_tail(&context, slots, size, size, size);
        merge_tail(&tail, buffers.queries + lane * size, args->scale, output, lse);
    }
}

void cpu_attend_gqa(CpuDevice *device, const AttendGqaArgs *args) {
    const Rows *rows = &args->rows;
    const GqaShape *shape = &args->shape;
    if (!spans_fit(device, rows, PATH_DECODE) || !spans_fit(device, rows, PATH_PREFILL) ||
        !scratch_holds(device, &device->per_thread, gqa_thread_bytes(shape))) {
        return;
    }
    run_tasks(device, attend_block, args,
              rows->span_count * blocks_per_span(args) * shape->key_heads,
              2.0 * rows->count * rows->max_context * shape->heads * shape->head_size);
}
