#include "tests/support/latent.h"

TestSuite(attention, .timeout = 120);

typedef struct {
    const char *name;
    MlaShape shape;
    int page_size;
    const Request *requests;
    int count;
    float sharpness; // the deviation of the scores
} Case;

#define REQUESTS(array) array, COUNT_OF(array)
#define PRODUCTION(head_count, nope_size, value_size)                                              \
    { .heads = (head_count), .latent = 512, .rope = 64, .nope = (nope_size), .value = (value_size) }
#define ODD_SHAPE                                                                                  \
    { .heads = 3, .latent = 21, .rope = 6, .nope = 5, .value = 7 }
#define SMALL_SHAPE                                                                                \
    { .heads = 4, .latent = 32, .rope = 8, .nope = 16, .value = 24 }

static const Request mixed[] = {
    {4, 130, PATH_DECODE, false},    {1, 1, PATH_DECODE, false},   {70, 70, PATH_PREFILL, false},
    {0, 0, PATH_DECODE, false},      {33, 64, PATH_DECODE, false}, {1, 65, PATH_PREFILL, false},
    {140, 333, PATH_PREFILL, false}, {5, 191, PATH_DECODE, true},  {4, 257, PATH_PREFILL, true},
    {0, 0, PATH_PREFILL, false},
};
static const Request long_decode[] = {{4, 2500, PATH_DECODE, false}, {2, 3, PATH_DECODE, false}};
static const Request long_verify[] = {{4, 2500, PATH_PREFILL, false}, {2, 3, PATH_PREFILL, false}};
static const Request long_prompt[] = {{1100, 1200, PATH_PREFILL, false},
                                      {1, 9, PATH_DECODE, false}};
static const Request several_verifies[] = {
    {4, 700, PATH_PREFILL, false}, {3, 650, PATH_PREFILL, false}, {17, 690, PATH_PREFILL, false},
    {4, 20, PATH_DECODE, false},   {4, 699, PATH_PREFILL, false},
};

static const Case cases[] = {
    {"odd", ODD_SHAPE, 5, REQUESTS(mixed), 2},
    {"sharp", SMALL_SHAPE, 1, REQUESTS(mixed), 8},
    {"16 narrow heads", PRODUCTION(16, 16, 16), 64, REQUESTS(mixed), 2},
    {"DeepSeek", PRODUCTION(2, 128, 128), 16, REQUESTS(mixed), 2},
    {"GLM", PRODUCTION(3, 192, 256), 48, REQUESTS(mixed), 2},
    {"long decode", PRODUCTION(5, 32, 32), 64, REQUESTS(long_decode), 2},
    {"long verify", PRODUCTION(2, 128, 128), 64, REQUESTS(long_verify), 2},
    {"several verifies", PRODUCTION(1, 192, 256), 64, REQUESTS(several_verifies), 2},
    {"long prompt", PRODUCTION(1, 128, 128), 128, REQUESTS(long_prompt), 2},
    {"long prompt, small", SMALL_SHAPE, 64, REQUESTS(long_prompt), 2},
};

// An error in a score is a relative error in its weight.
static double tolerance_for(const Rig *rig, const Case *test) {
    return tolerance_of(rig->type) * fmax(1, test->sharpness / 1.5);
}

static PagedBatch batch_of(Rig *rig, const Case *test, int width, CacheEncoding encoding) {
    PagedBatch batch = paged_batch(rig, test->requests, test->count, test->page_size, width);
    paged_batch_encode(rig, &batch, latent_format(encoding, test->shape.rope), 0);
    return batch;
}

static LatentCall latent_inputs(Rig *rig, const Case *test, CacheEncoding encoding) {
    int width = test->shape.latent + test->shape.rope;
    return latent_call(rig, batch_of(rig, test, width, encoding), test->shape, test->sharpness);
}

static void expect_latent(Rig *rig, LatentCall *latent, const Case *test, int tail) {
    latent_reference(latent, tail);
    expect_array(rig, &latent->output, tolerance_for(rig, test), "%s: output", test->name);
    expect_array(rig, &latent->lse, tolerance_for(rig, test) / 4, "%s: lse", test->name);
}

static void check_latent(Rig *rig, const Case *test, DecodeKernel kernel, CacheEncoding encoding) {
    LatentCall latent = latent_inputs(rig, test, encoding);
    latent.args.kernel = kernel;
    op_plan_attention(rig->device, &latent.args);
    op_attend_latent(rig->device, &latent.args);
    expect_latent(rig, &latent, test, 0);
}

TestOnEveryDevice(attention, latent_matches_float64) {
    for (const Case *test = cases; test < cases + COUNT_OF(cases); test++) {
        check_latent(rig, test, DECODE_KERNEL_AUTO, CACHE_PLAIN);
        if (rig->type == DTYPE_BF16) check_latent(rig, test, DECODE_KERNEL_GENERAL, CACHE_PLAIN);
    }
}

TestOnEveryDevice(attention, latent_serves_a_scan_of_many_short_spans) {
    enum { SPANS = 1500 };
    Request *requests = HOST_NEW(Request, SPANS);
    for (int i = 0; i < SPANS; i++) {
        int rows = i % 50 ? rng_between(&rig->rng, 0, 3) : MAX_DRAFT_LENGTH;
        requests[i] = (Request){.rows = rows, .context = rows + rng_between(&rig->rng, 0, 20)};
    }
    check_latent(rig, &(Case){"scan", SMALL_SHAPE, 8, requests, SPANS, 2}, DECODE_KERNEL_AUTO,
                 CACHE_PLAIN);
}

// The first span has no rows, and its one page holds the tails.
TestOnEveryDevice(attention, a_tail_merges_with_the_shared_prefix) {
    enum { PAGE = 256 };
    const Request requests[] = {
        {0, PAGE, PATH_DECODE, false}, {5, 40, PATH_DECODE, false}, {2, 300, PATH_DECODE, false}};
    const Case tails[] = {{"tail of 1", ODD_SHAPE, PAGE, REQUESTS(requests), 2},
                          {"tail of 31", PRODUCTION(16, 16, 16), PAGE, REQUESTS(requests), 2}};
    for (int choice = 0; choice < 2 * 3; choice++) {
        int i = choice % 2, length = 1 + 30 * i;
        LatentCall latent = latent_inputs(rig, &tails[i], choice / 2);
        Rows *host = &latent.batch.host_rows;
        for (int row = 0; row < *host->live; row++) {
            host->slot[row] = cache_slot(&latent.batch.host_cache, host->spans[0].request_slot,
                                         (row + 1) * length);
        }
        device_upload(rig->device, latent.args.rows.slot, host->slot,
                      host->count * sizeof(int32_t));
        op_plan_attention(rig->device, &latent.args);
        op_attend_latent(rig->device, &latent.args);
        op_attend_tail(rig->device,
                       &(AttendTailArgs){.shared = latent.args, .tail.length = length});
        expect_latent(rig, &latent, &tails[i], length);
    }
}

// Attention head by head. Queries and outputs have gaps between their heads.
enum { GAP = 8 };

typedef struct {
    const Case *test;
    PagedBatch batch;
    Array query, output;
    const TestWeight *kv_b; // NULL where the cache holds keys and values
    AttendHeadsArgs args;
} ByHead;

static HeadView by_head(const Array *array, int heads) {
    return (HeadView){array->data, (int64_t)array->width * heads, (int64_t)array->width};
}

static ByHead by_head_inputs(Rig *rig, const Case *test, const TestWeight *kv_b,
                             CacheEncoding encoding) {
    MlaShape shape = test->shape;
    int key = shape.nope + shape.rope;
    int width = kv_b ? shape.latent + shape.rope : shape.heads * (key + shape.value);
    ByHead work = {test, batch_of(rig, test, width, encoding), .kv_b = kv_b};
    size_t queries = (size_t)work.batch.rows.count * shape.heads;
    work.query = rig_random(rig, rig->type, queries, key + GAP, 1);
    work.output = rig_poisoned(rig, rig->type, queries, shape.value + GAP);
    work.args = (AttendHeadsArgs){.query = by_head(&work.query, shape.heads),
                                  .output = by_head(&work.output, shape.heads),
                                  .cache = work.batch.cache,
                                  .rows = work.batch.rows,
                                  .shape = shape,
                                  .scale = test->sharpness / sqrtf(key)};
    paged_batch_reserve(rig, &work.batch, shape);
    return work;
}

// [context, (nope | rope | value)]
static double *head_context(const ByHead *work, int request_slot, int context, int head) {
    MlaShape shape = work->test->shape;
    int width = shape.nope + shape.rope + shape.value, first = head * (shape.nope + shape.value);
    double *all = NEW(double, (size_t)context *width), *to = all;
    for (int index = 0; index < context; index++, to += width) {
        const double *entry = paged_entry(&work->batch, request_slot, index);
        if (!work->kv_b) {
            memcpy(to, entry + head * width, width * sizeof *to);
            continue;
        }
        reference_product(to, work->kv_b, first, shape.nope, entry);
        memcpy(to + shape.nope, entry + shape.latent, shape.rope * sizeof *to);
        reference_product(to + shape.nope + shape.rope, work->kv_b, first + shape.nope, shape.value,
                          entry);
    }
    return all;
}

static void reference_head(ByHead *work, const Span *span, int head) {
    MlaShape shape = work->test->shape;
    const int32_t *visible = work->batch.host_rows.visible;
    int end = span->first_row + span->row_count, key_width = shape.nope + shape.rope;
    double *context = head_context(work, span->request_slot, visible[end - 1], head);
    for (int row = span->first_row; row < end; row++) {
        int index = row * shape.heads + head;
        ReferenceSoftmax softmax = reference_softmax(array_row(&work->output, index), shape.value);
        const double *key = context;
        for (int i = 0; i < visible[row]; i++, key += key_width + shape.value) {
            double score = reference_dot(array_row(&work->query, index), key, key_width);
            reference_softmax_add(&softmax, work->args.scale * score, key + key_width);
        }
        reference_softmax_finish(&softmax);
    }
    free(context);
}

static void run_by_head(Rig *rig, const ByHead *work, DecodeKernel kernel) {
    AttendHeadsArgs args = work->args;
    args.kernel = kernel;
    if (!work->kv_b) {
        op_attend_heads(rig->device, &args);
        return;
    }
    op_attend_expanded(rig->device, &(AttendExpandedArgs){.query = args.query,
                                                          .output = args.output,
                                                          .kv_b = work->kv_b->weight,
                                                          .cache = args.cache,
                                                          .rows = args.rows,
                                                          .shape = args.shape,
                                                          .scale = args.scale,
                                                          .kernel = kernel});
}

static void check_by_head(Rig *rig, const Case *test, const TestWeight *kv_b,
                          CacheEncoding encoding) {
    ByHead work = by_head_inputs(rig, test, kv_b, encoding);
    const Rows *rows = &work.batch.host_rows;
    for (const Span *span = rows->spans; span < rows->spans + rows->span_count; span++) {
        if (span->row_count == 0 || (kv_b && span->path != PATH_PREFILL)) continue;
        for (int head = 0; head < test->shape.heads; head++) reference_head(&work, span, head);
    }
    DecodeKernel last = rig->type == DTYPE_BF16 ? DECODE_KERNEL_GENERAL : DECODE_KERNEL_AUTO;
    for (DecodeKernel kernel = DECODE_KERNEL_AUTO; kernel <= last; kernel++) {
        Array output = rig_poisoned(rig, rig->type, work.output.rows, work.output.width);
        output.values = work.output.values;
        work.args.output.data = output.data;
        run_by_head(rig, &work, kernel);
        expect_array(rig, &output, tolerance_for(rig, test), "%s, kernel %d", test->name, kernel);
    }
}

static void check_expanded(Rig *rig, const Case *test, CacheEncoding encoding) {
    MlaShape shape = test->shape;
    TestWeight kv_b = rig_weight(rig, rig->gpu ? rig->type : DTYPE_BF16,
                                 shape.heads * (shape.nope + shape.value), shape.latent);
    check_by_head(rig, test, &kv_b, encoding);
}

TestOnEveryDevice(attention, expanded_matches_float64) {
    for (size_t i = 0; i < COUNT_OF(cases); i++) check_expanded(rig, &cases[i], CACHE_PLAIN);
}

TestOnEveryDevice(attention, both_paths_read_fp8_caches) {
    for (int choice = 0; choice < 4; choice++) {
        const Case *test = &cases[choice % 2 * 2]; // the odd shape, and production latents
        check_latent(rig, test, DECODE_KERNEL_GENERAL, CACHE_FP8 + choice / 2);
        check_expanded(rig, test, CACHE_FP8 + choice / 2);
    }
}

// With this many heads a GPU expands 3,840 tokens at a time in bf16, and 1,792 in fp32.
static void expand_in_windows(Rig *rig) {
    const Request requests[] = {{2, 4000, PATH_PREFILL, false},
                                {1, 3540, PATH_PREFILL, false},
                                {50, 160, PATH_PREFILL, false}};
    const Request short_across[] = {
        {1, 3000, PATH_PREFILL, false}, {3, 9, PATH_DECODE, false}, {3, 841, PATH_PREFILL, false}};
    MlaShape shape = {.heads = 128, .latent = 8, .rope = 8, .nope = 128, .value = 128};
    check_expanded(rig, &(Case){"three windows", shape, 64, REQUESTS(requests), 2}, CACHE_PLAIN);
    check_expanded(rig, &(Case){"two windows", shape, 64, REQUESTS(short_across), 2}, CACHE_PLAIN);
}

Test(attention, contexts_cross_the_windows_of_expansion_fp32_gpu) {
    rig_run(expand_in_windows, DEVICE_CUDA, DTYPE_FP32);
}

Test(attention, contexts_cross_the_windows_of_expansion_bf16_gpu) {
    rig_run(expand_in_windows, DEVICE_CUDA, DTYPE_BF16);
}

TestOnEveryDevice(attention, heads_match_float64) {
    for (size_t i = 0; i < COUNT_OF(cases); i++) check_by_head(rig, &cases[i], NULL, CACHE_PLAIN);
}

TestOnEveryDevice(attention, a_graph_follows_lengths_that_change_on_the_device) {
    const Case test = {"graph", PRODUCTION(16, 16, 16), 64, REQUESTS(long_decode), 2};
    LatentCall latent = latent_inputs(rig, &test, CACHE_PLAIN);
    graph_begin(rig->device);
    op_plan_attention(rig->device, &latent.args);
    op_attend_latent(rig->device, &latent.args);
    Graph *graph = graph_end(rig->device);
    Rows *host = &latent.batch.host_rows;
    for (int launch = 0; launch < 2; launch++) {
        graph_launch(rig->device, graph);
        expect_latent(rig, &latent, &test, 0);
        for (int row = 0; row < *host->live; row++) host->visible[row] = 1 + host->visible[row] / 9;
        device_upload(rig->device, latent.args.rows.visible, host->visible,
                      host->count * sizeof(int32_t));
    }
    graph_free(rig->device, graph);
}
