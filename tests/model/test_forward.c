// The parts of a pass that drafters and mixed steps use, against the plain pass.
#include "sim/model/forward.h"
#include "sim/model/rows.h"
#include "tests/support/gpu.h"
#include "tests/support/jobs.h"
#include "tests/support/models.h"

#include <math.h>

enum { PROMPT = 21, DRAFTS = 3, ROWS = PROMPT + DRAFTS, PAGE = 16, PAGES = 4 };

static const struct {
    const char *family;
    AttentionKind attention;
} variants[] = {{"tests/data/families/kimi-k2", ATTENTION_ABSORBED},
                {"tests/data/families/moonlight", ATTENTION_MERGED},
                {"tests/data/families/kimi-k2", ATTENTION_MHA},
                {"tests/data/families/qwen2", ATTENTION_ABSORBED},
                {"tests/data/families/qwen3", ATTENTION_ABSORBED}};

typedef struct {
    Device *device;
    Pool pool;
    Model model;
    Forward forward;
    BlockTable table;
    Cache cache;
    RowBuffer rows;
} Stack;

static void stack_open(Stack *stack, DeviceKind kind, size_t variant) {
    if (kind == DEVICE_CUDA) need_gpu();
    Error err = {0};
    assert_ok(device_open(&stack->device, kind, 0, DTYPE_FP32, &err), err);
    stack->pool = (Pool){.device = stack->device};
    stack->model = load_whole_model(stack->device, variants[variant].family,
                                    (ModelOptions){.attention = variants[variant].attention});
    forward_allocate(
        &stack->forward, &stack->pool, &stack->model,
        (ForwardSetup){.rows = ROWS, .spans = 2, .decode_rows = DRAFTS, .context = 2 * PAGE});
    forward_prepare(&stack->forward);
    block_table_allocate(&stack->table, &stack->pool, (PageGeometry){2, 2, PAGE, PAGES});
    for (int page = 0; page < PAGES; page++) stack->table.host[page] = PAGES - 1 - page;
    block_table_upload(&stack->table, stack->device, 0, 2);
    forward_allocate_cache(&stack->forward, &stack->cache, &stack->pool, &stack->table, 0,
                           stack->model.config.layers);
    row_buffer_allocate(&stack->rows, &stack->pool, ROWS, 2);
}

static void stack_close(Stack *stack) {
    pool_release(&stack->pool);
    model_close(&stack->model);
    device_close(stack->device);
}

static void add_span(Stack *stack, int request_slot, AttentionPath path, int first, int count) {
    rows_add_span(&stack->rows, request_slot, path);
    for (int p = first; p < first + count; p++) {
        rows_add(&stack->rows, causal_row(&stack->table, request_slot, p * 7 % 48, p));
    }
}

static Pass prefill_of(Stack *stack, int count) {
    device_wait(stack->device);
    rows_begin(&stack->rows);
    add_span(stack, 0, PATH_PREFILL, 0, count);
    return (Pass){.rows = rows_upload(&stack->rows, stack->device)};
}

static const float *fetch(Stack *stack, const void *from, size_t count) {
    float *values = keep_until_exit(NEW(float, count));
    device_download(stack->device, values, from, count * sizeof(float));
    device_wait(stack->device);
    Error err = {0};
    assert_ok(device_check(stack->device, &err), err);
    return values;
}

static const float *states_after(Stack *stack, Pass *pass) {
    forward_finish(&stack->forward, pass, NULL);
    return fetch(stack, stack->forward.residual.data, (size_t)ROWS * stack->model.config.hidden);
}

static void assert_near(const float *values, const float *expected, int count, size_t variant) {
    double size = 0;
    for (int i = 0; i < count; i++) {
        size += fabsf(expected[i]);
        cr_assert(fabsf(values[i] - expected[i]) < 1e-3f, "variant %zu, value %d", variant, i);
    }
    cr_assert_gt(size, 1);
}

// One request verifies the text's last tokens while another prefills its first.
TestOnBothBackEnds(forward, a_mixed_pass_equals_a_prefill) {
    for (size_t variant = 0; variant < COUNT_OF(variants); variant++) {
        Stack stack;
        stack_open(&stack, kind, variant);
        Pass whole = prefill_of(&stack, ROWS);
        stack_forward(&stack.forward, &stack.model, &stack.cache, &whole);
        const float *expected = states_after(&stack, &whole);

        rows_begin(&stack.rows);
        add_span(&stack, 0, PATH_DECODE, PROMPT, DRAFTS);
        add_span(&stack, 1, PATH_PREFILL, 0, PROMPT);
        Pass mixed = {.rows = rows_upload(&stack.rows, stack.device), .decode_rows = DRAFTS};
        stack_forward(&stack.forward, &stack.model, &stack.cache, &mixed);
        const float *found = states_after(&stack, &mixed);
        int hidden = stack.model.config.hidden;
        assert_near(found, expected + PROMPT * hidden, DRAFTS * hidden, variant);
        assert_near(found + DRAFTS * hidden, expected, PROMPT * hidden, variant);
        stack_close(&stack);
    }
}

TestOnBothBackEnds(forward, taps_hold_the_stream_that_enters_each_layer) {
    Stack stack;
    stack_open(&stack, kind, 0);
    const Forward *forward = &stack.forward;
    int hidden = stack.model.config.hidden;
    Pass pass = prefill_of(&stack, ROWS);
    pass.taps = (TapList){(const int[]){0, 1, 2}, 3,
                          forward_new_view(forward, &stack.pool, ROWS, 3 * hidden)};
    stack_forward(forward, &stack.model, &stack.cache, &pass);
    const float *taps = fetch(&stack, pass.taps.output.data, (size_t)ROWS * 3 * hidden);
    for (int layers = 0; layers <= 2; layers++) {
        stack.model.config.layers = layers;
        Pass shorter = prefill_of(&stack, ROWS);
        stack_forward(forward, &stack.model, &stack.cache, &shorter);
        const float *expected = states_after(&stack, &shorter);
        for (int row = 0; row < ROWS; row++) {
            assert_near(taps + (row * 3 + layers) * hidden, expected + row * hidden, hidden, 0);
        }
    }
    stack_close(&stack);
}

TestOnBothBackEnds(forward, writing_the_cache_alone_gives_the_same_entries) {
    for (size_t variant = 0; variant < COUNT_OF(variants); variant++) {
        Stack stack;
        stack_open(&stack, kind, variant);
        const Forward *forward = &stack.forward;
        const LayerWeights *layer = &stack.model.layers[0];
        Pass pass = prefill_of(&stack, ROWS);
        forward_embed(forward, &stack.model.embedding, &pass.rows);
        pass.cache = cache_layer(&stack.cache, 1);
        layer_write_cache(forward, layer, &pass, forward->residual);
        int count = PAGES * PAGE * pass.cache.planes[0].width;
        const float *alone = fetch(&stack, pass.cache.planes[0].entries, count);
        pass.cache = cache_layer(&stack.cache, 0);
        layer_attention(forward, layer, &pass, forward->residual);
        assert_near(alone, fetch(&stack, pass.cache.planes[0].entries, count), count, variant);
        stack_close(&stack);
    }
}
