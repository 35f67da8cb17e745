#include "sim/bench/fixture.h"

#include "base/random.h"
#include "base/text.h"
#include "kernels/cpu/entries.h"
#include "sim/bench/lists.h"

#include <math.h>

enum { MATRIX_ALIGNMENT = 128 }; // in elements
enum { ENTRY_PADDING = 8 };      // the most values by which an FP8 entry outgrows a plain one
enum { DISTINCT_CODED_ENTRIES = 1021 }; // a prime, so that no two pages are alike for long

// A call that reads several times ROTATED_BYTES evicts its own data.
static int layers_for(const DeviceInfo *device, double bytes) {
    if (device->kind == DEVICE_CPU || bytes > 8.0 * ROTATED_BYTES) return 1;
    int fewest = bytes < ROTATED_BYTES ? 4 : 2;
    return (int)fmin(fmax(ROTATED_BYTES / bytes + 1, fewest), MAX_FIXTURE_LAYERS);
}

static Weight *weight_of(LayerWeights *weights, const CellMatrix *matrix) {
    return (Weight *)((char *)weights + matrix->offset);
}

static size_t matrix_stride(const CellMatrix *matrix) {
    size_t elements = (size_t)matrix->rows * matrix->columns;
    return (elements + MATRIX_ALIGNMENT - 1) / MATRIX_ALIGNMENT * MATRIX_ALIGNMENT;
}

static int gain_count(const Cell *cell) {
    return max_int(max_int(cell->q_lora_rank, cell->shape.latent), cell->indexer.width);
}

static void allocate_weights(Fixture *fixture, DType type) {
    for (int i = 0; i < fixture->work.matrix_count; i++) {
        const CellMatrix *matrix = &fixture->work.matrices[i];
        size_t bytes = fixture->layers * matrix_stride(matrix) * dtype_size(type);
        *weight_of(&fixture->weights, matrix) =
            (Weight){.data = pool_allocate(&fixture->pool, bytes),
                     .type = type,
                     .rows = matrix->rows,
                     .columns = matrix->columns};
    }
    fixture->gains = POOL_NEW(&fixture->pool, float, gain_count(&fixture->cell));
    fixture->weights.mla.query_gain = fixture->weights.mla.latent_gain = fixture->gains;
    fixture->weights.mla.indexer.gain = fixture->weights.mla.indexer.bias = fixture->gains;
}

static void allocate_working(Fixture *fixture, const DeviceInfo *device) {
    const Cell *cell = &fixture->cell;
    const CellRequests *requests = &fixture->requests;
    Pool *pool = &fixture->pool;
    forward_allocate(&fixture->forward, pool, &fixture->model,
                     (ForwardSetup){.rows = requests->rows,
                                    .spans = requests->count,
                                    .decode_rows = requests->rows,
                                    .context = requests->longest,
                                    .planner = cell->planner,
                                    .decode_kernel = cell->decode_kernel});
    block_table_allocate(&fixture->table, pool, requests->geometry);
    row_buffer_allocate(&fixture->row_buffer, pool, requests->rows, requests->count);
    if (device->kind == DEVICE_CUDA) fixture->unrelated = pool_allocate(pool, ROTATED_BYTES);
    int widest =
        cell->shape.rope + max_int(cell->shape.latent, cell->shape.nope + cell->shape.value);
    widest = max_int(widest + ENTRY_PADDING, 2 * cell->head_size);
    fixture->slots = POOL_NEW(pool, int32_t, requests->longest);
    fixture->gathered = forward_new_view(&fixture->forward, pool, requests->longest, widest).data;
}

// With no `owner` it only measures.
static MemoryPlan allocate_all(Fixture *fixture, const Cell *cell, Device *device, Device *owner) {
    const DeviceInfo *info = device_info(device);
    *fixture = (Fixture){.cell = *cell, .requests = cell_requests(cell), .pool = {.device = owner}};
    fixture->work = cell_work(cell, &fixture->requests, info->dtype);
    fixture->layers = layers_for(info, fixture->work.bytes);
    fixture->model = (Model){.config = cell_config(cell), .device = device};
    MemoryPlan memory = {0};
    allocate_weights(fixture, info->dtype);
    memory.weights = fixture->pool.bytes;
    allocate_working(fixture, info);
    memory.working = fixture->pool.bytes - memory.weights;
    forward_allocate_cache(&fixture->forward, &fixture->cache, &fixture->pool, &fixture->table,
                           ANY_LAYER, fixture->layers);
    memory.cache = fixture->pool.bytes - memory.weights - memory.working;
    memory.working += forward_scratch_bytes(&fixture->forward);
    return memory;
}

bool fixture_plan(const Cell *cell, Device *device, MemoryPlan *memory, Error *err) {
    if ((int64_t)cell->batch_size * cell->context > MAX_CELL_TOKENS) {
        return error_input(err, "batch_size times context is above the limit of %d tokens",
                           MAX_CELL_TOKENS);
    }
    Fixture fixture;
    *memory = allocate_all(&fixture, cell, device, NULL);
    fixture_close(&fixture);
    memory->available = device_free_bytes(device);
    size_t needed = memory->weights + memory->working + memory->cache;
    if (needed <= memory->available) return true;
    return error_input(err, "the cell needs %s, and %s has %s free: lower batch_size or context",
                       byte_size((double)needed).text, device_info(device)->name,
                       byte_size((double)memory->available).text);
}

static void fill(const Fixture *fixture, Rng *rng, const void *data, size_t count,
                 float deviation) {
    const Forward *forward = &fixture->forward;
    if (!count) return;
    op_fill_random(forward->device, &(FillRandomArgs){(void *)data, forward->dtype, count,
                                                      rng_next(rng), deviation});
}

// Random bytes are no valid entries, so the host encodes some and the device repeats them.
static void fill_coded_cache(const Fixture *fixture, Rng *rng) {
    const Forward *forward = &fixture->forward;
    PagedCache cache = cache_layer(&fixture->cache, 0).planes[0];
    int slots = cache.pages * cache.page_size, distinct = min_int(slots, DISTINCT_CODED_ENTRIES);
    size_t bytes = entry_bytes(cache.format, cache.width, forward->dtype);
    char *encoded = allocate(distinct, bytes);
    float *values = NEW(float, cache.width);
    for (int slot = 0; slot < distinct; slot++) {
        for (int i = 0; i < cache.width; i++)
            values[i] = (2 * random_uniform(rng_next(rng)) - 1) * sqrtf(3);
        entry_store(encoded + slot * bytes, cache.format, cache.width, values);
    }
    for (int layer = 0; layer < fixture->layers; layer++) {
        View entries = fixture_entries(fixture, layer);
        device_upload(forward->device, entries.data, encoded, distinct * bytes);
        for (int done = distinct; done < slots; done += min_int(done, slots - done)) {
            op_copy_rows(forward->device,
                         &(CopyRowsArgs){.input = entries,
                                         .output = view_from(forward, entries, done, 0),
                                         .rows = min_int(done, slots - done),
                                         .width = (int)entries.stride});
        }
    }
    free(values);
    free(encoded);
}

static void fill_indexer_planes(const Fixture *fixture, Rng *rng) {
    const Cache *cache = &fixture->cache;
    const DType types[] = {[CACHE_PLAIN] = fixture->forward.dtype,
                           [CACHE_FP8] = DTYPE_FP8,
                           [CACHE_SCALES] = DTYPE_FP32};
    for (int plane = 1; plane < MAX_CACHE_PLANES && cache->entries[plane]; plane++) {
        DType type = types[cache->layout.planes[plane].format.encoding];
        size_t count = cache->layer_bytes[plane] * fixture->layers / dtype_size(type);
        op_fill_random(fixture->forward.device,
                       &(FillRandomArgs){cache->entries[plane], type, count, rng_next(rng), 1});
    }
}

// Products keep the size of their inputs, so scores have a deviation between 1 and 2 at the
// production shapes.
static void fill_all(Fixture *fixture) {
    const Forward *forward = &fixture->forward;
    Rng rng = {.key = random_key(fixture->cell.seed, STREAM_DATA)};
    if (fixture->cache.layout.planes[0].format.encoding == CACHE_PLAIN) {
        size_t cache_bytes = fixture->cache.layer_bytes[0] * fixture->layers;
        fill(fixture, &rng, fixture->cache.entries[0], cache_bytes / dtype_size(forward->dtype), 1);
    } else {
        fill_coded_cache(fixture, &rng);
    }
    fill_indexer_planes(fixture, &rng);
    const View inputs[] = {forward->normed, forward->mla.query, forward->mla.latent_query,
                           forward->gqa.qkv};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        fill(fixture, &rng, inputs[i].data, (size_t)inputs[i].stride * fixture->requests.rows, 1);
    }
    for (int i = 0; i < fixture->work.matrix_count; i++) {
        const CellMatrix *matrix = &fixture->work.matrices[i];
        fill(fixture, &rng, weight_of(&fixture->weights, matrix)->data,
             fixture->layers * matrix_stride(matrix), 1 / sqrtf((float)matrix->columns));
    }
    int count = gain_count(&fixture->cell);
    float *ones = NEW(float, count);
    for (int i = 0; i < count; i++) ones[i] = 1;
    device_upload(forward->device, fixture->gains, ones, count * sizeof *ones);
    free(ones);
}

bool fixture_open(Fixture *fixture, const Cell *cell, Device *device, Error *err) {
    allocate_all(fixture, cell, device, device);
    if (!device_check(device, err)) return false;
    forward_prepare(&fixture->forward);
    fixture->rows = requests_upload(&fixture->requests, cell->seed, &fixture->table,
                                    &fixture->row_buffer, device);
    fill_all(fixture);
    if (cell->indexer.top_k && cell->scope == SCOPE_KERNEL) {
        lists_upload(cell, &fixture->requests, &fixture->table, &fixture->forward);
    }
    device_wait(device);
    return device_check(device, err);
}

void fixture_close(Fixture *fixture) {
    pool_release(&fixture->pool);
    free(fixture->requests.items);
    fixture->requests.items = NULL;
}

LayerWeights fixture_weights(const Fixture *fixture, int layer) {
    LayerWeights weights = fixture->weights;
    for (int i = 0; i < fixture->work.matrix_count; i++) {
        const CellMatrix *matrix = &fixture->work.matrices[i];
        Weight *weight = weight_of(&weights, matrix);
        weight->data =
            (const char *)weight->data + layer * matrix_stride(matrix) * dtype_size(weight->type);
    }
    return weights;
}

View fixture_entries(const Fixture *fixture, int layer) {
    PagedCache cache = cache_layer(&fixture->cache, layer).planes[0];
    DType type = fixture->forward.dtype;
    return (View){cache.entries,
                  entry_bytes(cache.format, cache.width, type) / (int)dtype_size(type)};
}

void fixture_evict(const Fixture *fixture) {
    Rng rng = {0};
    if (!fixture->unrelated) return;
    fill(fixture, &rng, fixture->unrelated, ROTATED_BYTES / dtype_size(fixture->forward.dtype), 1);
}
