#include "kernels/cache_entry.h"
#include "tests/support/paged.h"

static const MlaShape production = {.latent = 512, .rope = 64};

static void reserve(Rig *rig, const PagedBatch *batch, MlaShape shape, IndexerShape indexer) {
    device_release_scratch(rig->device);
    device_reserve_scratch(rig->device, &(DeviceLimits){.rows = batch->rows.count,
                                                        .spans = batch->rows.span_count,
                                                        .context = batch->rows.max_context,
                                                        .shape = shape,
                                                        .indexer = indexer});
}

static int request_slot_of(const PagedBatch *batch, int row) {
    const Span *span = batch->host_rows.spans;
    while (row >= span->first_row + span->row_count) span++;
    return span->request_slot;
}

static void layer_norm(double *values, const Array *gain, const Array *bias) {
    double mean = 0, variance = 0, width = (double)gain->width;
    for (size_t i = 0; i < gain->width; i++) mean += values[i] / width;
    for (size_t i = 0; i < gain->width; i++) variance += pow(values[i] - mean, 2) / width;
    for (size_t i = 0; i < gain->width; i++) {
        values[i] = (values[i] - mean) / sqrt(variance + 1e-6) * gain->values[i] + bias->values[i];
    }
}

// Rotates `from` and leaves in `to` what is stored of it. Returns the scale.
static double expect_stored(const IndexRowsArgs *args, const double *rotation, double *from,
                            double *to) {
    for (int pair = 0; pair < args->rope / 2; pair++, rotation += 2) {
        int i = args->interleaved ? 2 * pair : pair,
            j = i + (args->interleaved ? 1 : args->rope / 2);
        double x = from[i], y = from[j];
        from[i] = x * rotation[0] - y * rotation[1];
        from[j] = y * rotation[0] + x * rotation[1];
    }
    double largest = 1e-4;
    for (int i = 0; i < args->shape.width; i++) largest = fmax(largest, fabs(from[i]));
    double scale = args->keys.scales ? exp2(ceil(log2(largest / 448))) : 1;
    for (int i = 0; i < args->shape.width; i++) {
        to[i] = args->keys.scales ? fp8_to_float(float_to_fp8((float)(from[i] / scale))) : from[i];
    }
    return scale;
}

static void check_index_rows(Rig *rig, IndexerShape shape, int rope, bool interleaved, bool fp8) {
    const Request requests[] = {{.rows = 4, .context = 70}, {.rows = 9, .context = 20}};
    PagedBatch batch = paged_batch(rig, requests, 2, 16, 1);
    reserve(rig, &batch, production, shape);
    size_t rows = batch.rows.count, heads = shape.heads, width = shape.width;
    DType stored = fp8 ? DTYPE_FP8 : rig->type;
    Array key = rig_random(rig, rig->type, rows, width + 8, 3);
    Array query = rig_random(rig, rig->type, rows, heads * width, 1);
    Array gain = rig_random(rig, DTYPE_FP32, 1, width, 1),
          bias = rig_random(rig, DTYPE_FP32, 1, width, 1);
    Array rotations = rig_random(rig, DTYPE_FP32, 70, rope, 0.7);
    Array weights = rig_random(rig, DTYPE_FP32, rows, heads, 1);
    Array queries = rig_poisoned(rig, stored, rows * heads, width);
    Array keys = rig_poisoned(rig, stored, batch.entries.rows, width);
    Array scales = rig_poisoned(rig, DTYPE_FP32, batch.entries.rows, 1);
    memset(query.values, 0, width * sizeof(double)); // meets the least scale
    array_store(rig, &query);
    IndexRowsArgs args = {.key = array_view(&key, 8),
                          .query = array_view(&query, 0),
                          .gain = gain.data,
                          .bias = bias.data,
                          .rotations = rotations.data,
                          .rope = rope,
                          .interleaved = interleaved,
                          .queries = queries.data,
                          .weights = weights.data,
                          .keys = {keys.data, fp8 ? scales.data : NULL},
                          .rows = batch.rows,
                          .shape = shape};
    op_index_rows(rig->device, &args);
    for (int row = 0; row < *batch.host_rows.live; row++) {
        const double *rotation = array_row(&rotations, batch.host_rows.position[row]);
        int slot = batch.host_rows.slot[row];
        layer_norm(array_row(&key, row) + 8, &gain, &bias);
        double scale =
            expect_stored(&args, rotation, array_row(&key, row) + 8, array_row(&keys, slot));
        if (fp8) scales.values[slot] = scale;
        for (size_t i = row * heads; i < (row + 1) * heads; i++) {
            weights.values[i] *=
                expect_stored(&args, rotation, query.values + i * width, array_row(&queries, i)) /
                sqrt((double)(heads * width));
        }
    }
    double tolerance = fp8 ? 1e-3 : tolerance_of(rig->type);
    expect_array(rig, &keys, tolerance, "keys of %zu, FP8 %d", width, fp8);
    expect_array(rig, &queries, tolerance, "queries of %zu, FP8 %d", width, fp8);
    expect_array(rig, &scales, 0, "scales");
    expect_array(rig, &weights, 1e-6, "weights");
}

TestOnEveryDevice(sparse, indexes_rows) {
    for (int fp8 = 0; fp8 < 2; fp8++) {
        check_index_rows(rig, (IndexerShape){32, 128, 8}, 64, true, fp8);
        check_index_rows(rig, (IndexerShape){64, 128, 8}, 64, false, fp8);
        check_index_rows(rig, (IndexerShape){3, 22, 8}, 6, false, fp8);
    }
}

typedef struct {
    IndexerShape shape;
    bool fp8;
    bool whole; // small whole numbers, whose scores are exact in any type and often tie
    int tail_length, page_size;
    int max_context; // 0: the batch's own
} SelectCase;

typedef struct {
    Array keys, scales, queries, weights;
} IndexerData;

static Array indexer_array(Rig *rig, const SelectCase *test, DType type, size_t rows,
                           size_t width) {
    Array array = rig_random(rig, type, rows, width, test->whole ? 0.5 : 1);
    for (size_t i = 0; test->whole && i < rows * width; i++)
        array.values[i] = round(array.values[i]);
    array_store(rig, &array);
    return array;
}

// Gives each row a tail of its own after the pages, whose unused slots are poisoned.
static IndexerData indexer_data(Rig *rig, const SelectCase *test, PagedBatch *batch) {
    size_t rows = batch->rows.count, paged = batch->entries.rows, width = test->shape.width;
    size_t slots = paged + rows * test->tail_length;
    DType type = test->fp8 ? DTYPE_FP8 : rig->type;
    IndexerData data = {indexer_array(rig, test, type, slots, width),
                        rig_poisoned(rig, DTYPE_FP32, slots, 1),
                        indexer_array(rig, test, type, rows * test->shape.heads, width),
                        indexer_array(rig, test, DTYPE_FP32, rows, test->shape.heads)};
    for (size_t slot = 0; slot < slots; slot++) {
        bool used = slot >= paged || !isnan(batch->entries.values[slot]);
        if (used) data.scales.values[slot] = test->fp8 ? exp2(rng_between(&rig->rng, -1, 1)) : 1;
        for (size_t i = 0; !used && i < width; i++) array_row(&data.keys, slot)[i] = NAN;
    }
    array_store(rig, &data.keys);
    array_store(rig, &data.scales);
    for (int row = 0; test->tail_length && row < *batch->host_rows.live; row++) {
        batch->host_rows.slot[row] = (int)paged + (row + 1) * test->tail_length - 1;
    }
    batch->rows.slot = rig_upload(rig, batch->host_rows.slot, rows * sizeof(int32_t));
    return data;
}

static double index_score(const IndexerData *data, int row, int slot) {
    double score = 0;
    for (size_t head = 0, heads = data->weights.width; head < heads; head++) {
        double product = reference_dot(array_row(&data->queries, row * heads + head),
                                       array_row(&data->keys, slot), (int)data->keys.width);
        score += array_row(&data->weights, row)[head] * fmax(product, 0);
    }
    return score * data->scales.values[slot];
}

// The list must be in order, and nothing left out may beat anything in it.
static void expect_best(const SelectCase *test, const PagedBatch *batch, const IndexerData *data,
                        int row, const int32_t *list) {
    int visible = batch->host_rows.visible[row], count = visible + test->tail_length, found = 0;
    int worst_in = -1, best_out = -1;
    double lowest = INFINITY, highest = -INFINITY, size = 0;
    cr_assert_eq(list[0], min_int(count, test->shape.top_k), "row %d lists %d", row, list[0]);
    for (int i = 0; i < count; i++) {
        int slot = i < visible ? cache_slot(&batch->host_cache, request_slot_of(batch, row), i)
                               : batch->host_rows.slot[row] - (count - 1 - i);
        double score = index_score(data, row, slot);
        size += fabs(score) / count;
        if (found < list[0] && list[1 + found] == slot) {
            found++;
            if (score <= lowest) lowest = score, worst_in = i;
        } else if (score > highest) {
            highest = score, best_out = i;
        }
    }
    cr_assert_eq(found, list[0], "row %d: entry %d is unseen or out of order", row, found);
    double slack = test->whole ? 0 : size * (test->fp8 ? 2e-3 : 1e-5);
    cr_assert(lowest > highest - slack || (lowest == highest && worst_in < best_out),
              "%d heads, FP8 %d, row %d: entry %d (%g) is listed, but not %d (%g)",
              test->shape.heads, test->fp8, row, worst_in, lowest, best_out, highest);
}

static void check_select(Rig *rig, SelectCase test, const Request *requests, int count) {
    PagedBatch batch = paged_batch(rig, requests, count, test.page_size, 1);
    if (test.max_context) batch.rows.max_context = test.max_context;
    reserve(rig, &batch, production, test.shape);
    IndexerData data = indexer_data(rig, &test, &batch);
    SlotLists lists = {NULL, slot_list_stride(test.shape.top_k)};
    lists.data = rig_poisoned(rig, DTYPE_FP32, batch.rows.count, lists.stride).data;
    op_select_entries(rig->device, &(SelectEntriesArgs){
                                       .queries = data.queries.data,
                                       .weights = data.weights.data,
                                       .keys = {data.keys.data, test.fp8 ? data.scales.data : NULL},
                                       .pages = batch.cache,
                                       .tail = {test.tail_length, TAIL_CHAIN},
                                       .lists = lists,
                                       .rows = batch.rows,
                                       .shape = test.shape});
    lists.data = rig_download(rig, lists.data, sizeof(int32_t) * batch.rows.count * lists.stride);
    for (int row = 0; row < *batch.host_rows.live; row++) {
        expect_best(&test, &batch, &data, row, slot_list(lists, row));
    }
}

TestOnEveryDevice(sparse, selects_the_best_entries) {
    const Request verify[] = {{4, .context = 700},
                              {0, .context = 0},
                              {3, .context = 101},
                              {1, .context = 5},
                              {4, .context = 333}};
    const Request mixed[] = {{1, .context = 300},
                             {0, .context = 0},
                             {2, .context = 90},
                             {21, 110, .path = PATH_PREFILL},
                             {1, .context = 1}};
    for (int variant = 0; variant < 4; variant++) {
        bool fp8 = variant & 1, whole = variant & 2;
        check_select(rig, (SelectCase){{32, 128, 100}, fp8, whole, 0, 64, 0}, verify, 5);
        check_select(rig, (SelectCase){{64, 128, 100}, fp8, whole, 3, 24, 0}, mixed, 5);
        check_select(rig, (SelectCase){{32, 128, 7}, fp8, whole, 0, 1, 0}, mixed, 5);
        check_select(rig, (SelectCase){{3, 20, 100}, fp8, whole, 2, 5, 0}, verify, 5);
    }
}

TestOnEveryDevice(sparse, selects_from_long_contexts) {
    const Request requests[] = {{2, .context = 9001}, {1, .context = 2049}},
                  longest[] = {{2, .context = 140000}};
    check_select(rig, (SelectCase){{32, 128, 2048}, true, false, 0, 64, 0}, requests, 2);
    check_select(rig, (SelectCase){{2, 4, 2048}, false, true, 0, 64, 0}, longest, 1);
    check_select(rig, (SelectCase){{4, 4, 2048}, false, false, 1, 64, 0}, longest, 1);
}

// Under so loose a bound, the GPU has room for the scores of a few rows at a time.
TestOnEveryDevice(sparse, selects_in_windows) {
    const Request requests[] = {{1, .context = 150}, {40, 200, .path = PATH_PREFILL}};
    check_select(rig, (SelectCase){{32, 128, 50}, true, true, 0, 16, 1 << 21}, requests, 2);
}

// Stores the batch's entries in an FP8 format, and leaves what they then are on the host.
static void encode_entries(Rig *rig, PagedBatch *batch, EntryFormat format) {
    int width = batch->cache.width, codes = width - format.tail;
    size_t bytes = entry_bytes(format, width, rig->type), slots = batch->entries.rows;
    uint8_t *cache = HOST_NEW(uint8_t, slots * bytes);
    for (size_t slot = 0; slot < slots; slot++) {
        uint8_t *entry = cache + slot * bytes;
        double *values = array_row(&batch->entries, slot);
        float scale = format.scale;
        for (int i = 0; i < codes; i++) {
            if (format.encoding == CACHE_FP8_TILES && i % FP8_BLOCK == 0) {
                scale = isnan(values[i]) ? NAN : exp2f((float)rng_between(&rig->rng, -7, 2));
                ((float *)(entry + entry_scales_offset(format, width)))[i / FP8_BLOCK] = scale;
            }
            entry[i] = float_to_fp8((float)values[i] / scale);
            values[i] = fp8_to_float(entry[i]) * scale;
        }
        uint16_t *tail = (uint16_t *)(entry + entry_tail_offset(format, width));
        for (int i = 0; i < format.tail; i++) {
            tail[i] = float_to_bf16((float)values[codes + i]);
            values[codes + i] = bf16_to_float(tail[i]);
        }
    }
    batch->cache.entries = rig_upload(rig, cache, slots * bytes);
    batch->cache.format = format;
}

// Of a random length up to `top_k`; but the first row's is full, and the second's empty. What
// follows a list is no slot at all.
static SlotLists random_lists(Rig *rig, const PagedBatch *batch, int top_k) {
    SlotLists lists = {NULL, slot_list_stride(top_k)};
    size_t words = (size_t)batch->rows.count * lists.stride;
    lists.data = memset(HOST_NEW(int32_t, words), 0x7f, words * sizeof(int32_t));
    for (int row = 0; row < *batch->host_rows.live; row++) {
        int32_t *list = slot_list(lists, row);
        int visible = batch->host_rows.visible[row], most = min_int(top_k, visible);
        int wanted = row == 0 ? most : row == 1 ? 0 : rng_between(&rig->rng, 1, most);
        list[0] = 0;
        for (int i = 0; i < visible; i++) {
            if (rng_between(&rig->rng, 1, visible - i) > wanted - list[0]) continue;
            list[++list[0]] = cache_slot(&batch->host_cache, request_slot_of(batch, row), i);
        }
    }
    return lists;
}

static void check_attend(Rig *rig, MlaShape shape, CacheEncoding encoding, DecodeKernel kernel,
                         int top_k, const Request *requests, int count) {
    int width = shape.latent + shape.rope;
    PagedBatch batch = paged_batch(rig, requests, count, 16, width);
    reserve(rig, &batch, shape, (IndexerShape){1, 1, top_k});
    if (encoding == CACHE_FP8) encode_entries(rig, &batch, (EntryFormat){encoding, .scale = 0.3f});
    if (encoding == CACHE_FP8_TILES) {
        encode_entries(rig, &batch, (EntryFormat){encoding, .tail = shape.rope});
    }
    SlotLists lists = random_lists(rig, &batch, top_k);
    size_t queries = (size_t)batch.rows.count * shape.heads;
    Array query = rig_random(rig, rig->type, queries, width, 1);
    Array output = rig_poisoned(rig, rig->type, queries, shape.latent);
    AttendSparseArgs args = {.query = query.data,
                             .output = output.data,
                             .cache = batch.cache,
                             .lists = lists,
                             .rows = batch.rows,
                             .shape = shape,
                             .scale = 3 / sqrtf((float)width),
                             .kernel = kernel};
    args.lists.data =
        rig_upload(rig, lists.data, sizeof(int32_t) * batch.rows.count * lists.stride);
    op_attend_sparse(rig->device, &args);
    for (int i = 0; i < *batch.host_rows.live * shape.heads; i++) {
        const int32_t *list = slot_list(lists, i / shape.heads);
        ReferenceSoftmax softmax = reference_softmax(array_row(&output, i), shape.latent);
        for (int j = 1; j <= list[0]; j++) {
            const double *entry = array_row(&batch.entries, list[j]);
            reference_softmax_add(
                &softmax, args.scale * reference_dot(array_row(&query, i), entry, width), entry);
        }
        if (list[0]) reference_softmax_finish(&softmax);
    }
    expect_array(rig, &output, tolerance_of(rig->type),
                 "%d heads of %d, encoding %d, kernel %d, top %d", shape.heads, shape.latent,
                 encoding, kernel, top_k);
}

static MlaShape with_heads(int heads) {
    return (MlaShape){heads, production.latent, .rope = production.rope};
}

TestOnEveryDevice(sparse, attends_to_the_listed_entries) {
    const Request few[] = {{3, .context = 400}, {0, .context = 0}, {2, 2, .path = PATH_PREFILL}};
    const Request longer[] = {{3, .context = 2500}}, many[] = {{129, 330, .path = PATH_PREFILL}};
    for (CacheEncoding encoding = CACHE_PLAIN; encoding <= CACHE_FP8_TILES; encoding++) {
        check_attend(rig, (MlaShape){3, 150, .rope = 6}, encoding, DECODE_KERNEL_AUTO, 70, few, 3);
        check_attend(rig, with_heads(130), encoding, DECODE_KERNEL_AUTO, 130, few, 3);
        check_attend(rig, with_heads(8), encoding, DECODE_KERNEL_AUTO, 2048, longer, 1);
        if (device_info(rig->device)->kind == DEVICE_CPU || rig->type != DTYPE_BF16) continue;
        // Both tensor-core kernels, with many splits and with none.
        check_attend(rig, with_heads(33), encoding, DECODE_KERNEL_AUTO, 2048, longer, 1);
        check_attend(rig, with_heads(33), encoding, DECODE_KERNEL_AUTO, 330, many, 1);
        check_attend(rig, with_heads(5), encoding, DECODE_KERNEL_AUTO, 330, many, 1);
        check_attend(rig, with_heads(20), encoding, DECODE_KERNEL_AMPERE, 130, few, 3);
        check_attend(rig, with_heads(9), encoding, DECODE_KERNEL_GENERAL, 130, few, 3);
    }
}
