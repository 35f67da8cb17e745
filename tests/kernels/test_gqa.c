#include "tests/support/paged.h"

TestSuite(gqa, .timeout = 120);

typedef struct {
    const char *name;
    GqaShape shape;
    int page_size;
    const Request *requests;
    int count;
    int window;
    Tail tail;
    CacheEncoding encoding;
} GqaCase;

#define REQUESTS(array) .requests = (array), .count = COUNT_OF(array)

static const Request mixed[] = {
    {4, 130, PATH_DECODE, false},    {1, 1, PATH_DECODE, false},   {0, 0, PATH_DECODE, false},
    {33, 64, PATH_DECODE, false},    {5, 191, PATH_DECODE, true},  {70, 70, PATH_PREFILL, false},
    {140, 333, PATH_PREFILL, false}, {1, 65, PATH_PREFILL, false}, {4, 257, PATH_PREFILL, true},
    {0, 0, PATH_PREFILL, false},
};
static const Request one_row[] = {{1, 2100, PATH_DECODE, false}};
static const Request ragged[] = {{4, 2500, PATH_DECODE, false}, {2, 3, PATH_DECODE, false},
                                 {0, 0, PATH_DECODE, false},    {3, 700, PATH_DECODE, false},
                                 {4, 64, PATH_DECODE, true},    {1, 129, PATH_DECODE, false}};
static const Request verifies[] = {{8, 900, PATH_DECODE, false}, {7, 333, PATH_DECODE, false}};
static const Request prompt[] = {{1, 9, PATH_DECODE, false}, {400, 600, PATH_PREFILL, false}};

// What a row sees, by the rules' own words.
static void reference_row(const GqaCase *test, const PagedBatch *batch, int request_slot, int row,
                          int head, const double *query, double scale, double *output) {
    const Rows *rows = &batch->host_rows;
    int size = test->shape.head_size, window = test->window ? test->window : INT32_MAX;
    int column = head / (test->shape.heads / test->shape.key_heads) * 2 * size;
    int length = test->tail.length, prefix = rows->visible[row];
    int own = test->tail.kind == TAIL_CHAIN ? length - 1 : row % length;
    int tail_seen = test->tail.kind == TAIL_BLOCK ? length : own + 1;
    ReferenceSoftmax softmax = reference_softmax(output, size);
    for (int i = 0; i < prefix + tail_seen; i++) {
        if (abs(i - rows->position[row]) >= window) continue;
        const double *key = i < prefix
                                ? paged_entry(batch, request_slot, i)
                                : array_row(&batch->entries, rows->slot[row] - own + i - prefix);
        key += column;
        reference_softmax_add(&softmax, scale * reference_dot(query, key, size), key + size);
    }
    reference_softmax_finish(&softmax);
}

// The first span has no rows, and its one page holds the tails.
static void give_tails(Rig *rig, PagedBatch *batch, Tail tail) {
    Rows *host = &batch->host_rows;
    for (int row = 0; row < *host->live; row++) {
        bool chain = tail.kind == TAIL_CHAIN;
        host->position[row] = host->visible[row] + (chain ? tail.length - 1 : row % tail.length);
        host->slot[row] = cache_slot(&batch->host_cache, host->spans[0].request_slot,
                                     chain ? (row + 1) * tail.length : row + 1);
    }
    size_t bytes = host->count * sizeof(int32_t);
    device_upload(rig->device, batch->rows.slot, host->slot, bytes);
    device_upload(rig->device, batch->rows.position, host->position, bytes);
}

// A flat span is a drafter's block: its rows stand at the last positions that they see.
static void place_blocks(Rig *rig, PagedBatch *batch) {
    Rows *host = &batch->host_rows;
    for (const Span *span = host->spans; span < host->spans + host->span_count; span++) {
        int end = span->first_row + span->row_count;
        for (int row = span->first_row; row < end; row++) {
            host->position[row] = host->visible[end - 1] - (end - row);
        }
    }
    device_upload(rig->device, batch->rows.position, host->position, host->count * sizeof(int32_t));
}

enum { GAP = 8 }; // after each row of queries and outputs

static void check(Rig *rig, const GqaCase *test) {
    GqaShape shape = test->shape;
    int size = shape.head_size, width = shape.heads * size + GAP;
    PagedBatch batch =
        paged_batch(rig, test->requests, test->count, test->page_size, 2 * shape.key_heads * size);
    paged_batch_encode(rig, &batch, (EntryFormat){test->encoding, 0, 0.37f, 0.11f}, size);
    test->tail.length ? give_tails(rig, &batch, test->tail) : place_blocks(rig, &batch);
    const Rows *rows = &batch.host_rows;
    Array query = rig_random(rig, rig->type, rows->count, width, 1);
    Array expected = rig_poisoned(rig, rig->type, rows->count, width);
    float scale = 2 / sqrtf(size);
    for (const Span *span = rows->spans; span < rows->spans + rows->span_count; span++) {
        for (int i = 0; i < span->row_count * shape.heads; i++) {
            int row = span->first_row + i / shape.heads, head = i % shape.heads;
            reference_row(test, &batch, span->request_slot, row, head,
                          array_row(&query, row) + head * size, scale,
                          array_row(&expected, row) + head * size);
        }
    }
    device_release_scratch(rig->device);
    device_reserve_scratch(rig->device, &(DeviceLimits){.rows = rows->count,
                                                        .spans = rows->span_count,
                                                        .decode_rows = rows->count,
                                                        .context = rows->max_context,
                                                        .gqa = shape});
    DecodeKernel last = rig->type == DTYPE_BF16 ? DECODE_KERNEL_GENERAL : DECODE_KERNEL_AUTO;
    for (DecodeKernel kernel = DECODE_KERNEL_AUTO; kernel <= last; kernel++) {
        Array output = rig_poisoned(rig, rig->type, rows->count, width);
        output.values = expected.values;
        op_attend_gqa(rig->device, &(AttendGqaArgs){.query = array_view(&query, 0),
                                                    .output = array_view(&output, 0),
                                                    .cache = batch.cache,
                                                    .rows = batch.rows,
                                                    .shape = shape,
                                                    .scale = scale,
                                                    .window = test->window,
                                                    .tail = test->tail,
                                                    .kernel = kernel});
        expect_array(rig, &output, tolerance_of(rig->type) * 1.5,
                     "%s, window %d, tail %d, kernel %d", test->name, test->window, test->tail.kind,
                     kernel);
    }
}

static const GqaCase cases[] = {
    {"odd", {3, 1, 6}, 5, REQUESTS(mixed)},
    {"tiny", {4, 2, 16}, 1, REQUESTS(mixed)},
    {"no groups", {2, 2, 96}, 16, REQUESTS(mixed)},
    {"SmolLM2", {9, 3, 64}, 64, REQUESTS(mixed)},
    {"Qwen2", {7, 1, 128}, 48, REQUESTS(mixed)},
    {"one row", {8, 2, 128}, 16, REQUESTS(one_row)},
    {"ragged", {8, 2, 128}, 16, REQUESTS(ragged)},
    {"ragged, group of 5", {15, 3, 64}, 7, REQUESTS(ragged)},
    {"verifies", {4, 1, 128}, 16, REQUESTS(verifies)},
    {"verifies, group of 8", {16, 2, 128}, 64, REQUESTS(verifies)},
    {"wide heads", {4, 2, 256}, 16, REQUESTS(verifies)},
    {"prompt", {4, 2, 128}, 16, REQUESTS(prompt)},
};

TestOnEveryDevice(gqa, matches_float64) {
    for (size_t i = 0; i < COUNT_OF(cases); i++) check(rig, &cases[i]);
}

TestOnEveryDevice(gqa, reads_the_fp8_cache) {
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        GqaCase test = cases[i];
        test.encoding = CACHE_FP8;
        check(rig, &test);
    }
}

TestOnEveryDevice(gqa, a_window_hides_keys_on_both_sides) {
    const int windows[] = {1, 3, 100, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        GqaCase test = cases[i];
        test.window = windows[i % COUNT_OF(windows)];
        check(rig, &test);
    }
    check(rig, &(GqaCase){"split", {8, 2, 128}, 16, REQUESTS(ragged), .window = 1000});
    check(rig, &(GqaCase){"prompt", {4, 2, 128}, 16, REQUESTS(prompt), .window = 150});
}

TestOnEveryDevice(gqa, a_tail_merges_with_the_shared_prefix) {
    enum { PAGE = 512, LENGTH = 5 };
    const Request requests[] = {{0, PAGE, PATH_DECODE, false},
                                {2 * LENGTH, 40, PATH_DECODE, false},
                                {LENGTH, 700, PATH_DECODE, true},
                                {14 * LENGTH, 90, PATH_PREFILL, false}};
    const GqaShape shapes[] = {{3, 1, 6}, {6, 2, 64}, {2, 1, 128}};
    const int windows[] = {0, 3, 20}; // the second hides the whole prefix from most rows
    for (int i = 0; i < 9; i++) {
        check(rig,
              &(GqaCase){"tail", shapes[(i + i / 3) % 3], PAGE, REQUESTS(requests),
                         .window = windows[i % 3], .tail = {LENGTH, i / 3}, .encoding = i % 2});
    }
}

TestOnEveryDevice(gqa, serves_many_short_spans) {
    enum { SPANS = 1100 };
    Request *requests = HOST_NEW(Request, SPANS);
    for (int i = 0; i < SPANS; i++) {
        int rows = rng_between(&rig->rng, 0, 3);
        requests[i] = (Request){.rows = rows, .context = rows + rng_between(&rig->rng, 0, 20)};
    }
    check(rig, &(GqaCase){"many", {4, 2, 32}, 8, .requests = requests, .count = SPANS});
}

// A tiny card gives a block many spans. On one that seems larger than it is, the blocks cannot all
// run at once, so they must not wait for each other.
Test(gqa, spans_are_split_on_a_card_of_any_size_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    const Request longest[] = {{2, 26000, PATH_DECODE, false}, {1, 100, PATH_DECODE, false}};
    int *processors = rig_processors(&rig), real = *processors;
    for (int halves = 0; halves <= 3; halves += 1 + !halves) {
        *processors = max_int(real * halves / 2, 3);
        check(&rig, &(GqaCase){"ragged", {8, 2, 128}, 16, REQUESTS(ragged)});
        check(&rig, &(GqaCase){"long", {2, 1, 72}, 16, REQUESTS(longest)});
    }
    rig_close(&rig);
}

typedef struct {
    bool queries, biases, gains, interleaved;
    GqaShape shape;
} RopeCase;

static void reference_head(const RopeCase *test, double *to, const double *from, const double *bias,
                           const double *gain, const double *rotation) {
    int size = test->shape.head_size;
    for (int i = 0; i < size; i++) to[i] = from[i] + (test->biases ? bias[i] : 0);
    if (!rotation) return;
    double rms = sqrt(reference_dot(to, to, size) / size + 0.01);
    for (int i = 0; test->gains && i < size; i++) to[i] *= gain[i] / rms;
    for (int pair = 0; pair < size / 2; pair++, rotation += 2) {
        double *x = &to[test->interleaved ? 2 * pair : pair];
        double *y = x + (test->interleaved ? 1 : size / 2), old_x = *x;
        *x = old_x * rotation[0] - *y * rotation[1];
        *y = old_x * rotation[1] + *y * rotation[0];
    }
}

static void check_rope(Rig *rig, const RopeCase *test) {
    GqaShape shape = test->shape;
    int size = shape.head_size, queries = shape.heads * size, keys = shape.key_heads * size;
    const Request requests[] = {{3, 9, PATH_DECODE, false}, {6, 6, PATH_PREFILL, false}};
    PagedBatch batch = paged_batch(rig, requests, COUNT_OF(requests), 4, 2 * keys);
    const Rows *rows = &batch.host_rows;
    Array qkv = rig_random(rig, rig->type, rows->count, queries + 2 * keys, 1);
    Array bias = rig_random(rig, DTYPE_FP32, 1, qkv.width, 1);
    Array gains = rig_random(rig, DTYPE_FP32, 1, 2 * size, 1);
    Array rotations = rig_random(rig, DTYPE_FP32, rows->max_context, size, 1);
    op_gqa_rope_and_cache(
        rig->device,
        &(GqaRopeAndCacheArgs){.query = test->queries ? array_view(&qkv, 0) : (View){0},
                               .key_value = array_view(&qkv, queries),
                               .query_bias = test->biases ? bias.data : NULL,
                               .key_value_bias = test->biases ? array_at(&bias, queries) : NULL,
                               .query_gain = test->gains ? gains.data : NULL,
                               .key_gain = test->gains ? array_at(&gains, size) : NULL,
                               .epsilon = 0.01f,
                               .rotations = rotations.data,
                               .interleaved = test->interleaved,
                               .cache_entries = batch.cache.entries,
                               .rows = batch.rows,
                               .shape = shape});
    for (int row = 0; row < *rows->live; row++) {
        double *from = array_row(&qkv, row), *to = array_row(&batch.entries, rows->slot[row]);
        const double *rotation = array_row(&rotations, rows->position[row]);
        for (int at = 0; test->queries && at < queries; at += size) {
            reference_head(test, from + at, from + at, bias.values + at, gains.values, rotation);
        }
        for (int at = queries; at < queries + keys; at += size, to += 2 * size) {
            reference_head(test, to, from + at, bias.values + at, gains.values + size, rotation);
            reference_head(test, to + size, from + at + keys, bias.values + at + keys, NULL, NULL);
        }
    }
    qkv.rows = *rows->live;
    expect_array(rig, &qkv, tolerance_of(rig->type), "queries, head size %d", size);
    expect_array(rig, &batch.entries, tolerance_of(rig->type), "cache, head size %d", size);
}

TestOnEveryDevice(gqa, rope_and_cache_matches_float64) {
    const GqaShape shapes[] = {{3, 1, 6}, {9, 3, 64}, {8, 2, 128}};
    for (int i = 0; i < 16; i++) {
        check_rope(rig, &(RopeCase){i & 1, i & 2, i & 4, i & 8, shapes[i % COUNT_OF(shapes)]});
    }
}
