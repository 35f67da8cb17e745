// Rows are sorted by expert, so that each expert's weights are widened once for all its rows.
#include "kernels/cpu/products.h"
#include "kernels/cpu/routing.h"
#include "kernels/cpu/vector.h"

// A pass that would need more scratch memory than this takes its rows in several batches.
#define BATCH_BYTES ((size_t)64 << 20)

typedef struct {
    const FeedForwardArgs *args;
    View input, output;
    int rows, hidden, mlp_width, expert_width;
    View logits;           // [rows, experts]
    View shared_inner;     // [rows, (gate | up)]
    View expert_rows;      // [rows * top_k, hidden]: the experts' inputs, then their outputs
    View expert_inner;     // [rows * top_k, (gate | up)]
    HostChoice *choices;   // [rows, top_k]
    int32_t *first_row;    // [experts + 1] of each expert in expert_rows
    bool *touched;         // [experts]
    HostProduct *products; // [experts + 1]
} ExpertBatch;

static View carve_rows(HostCarver *carver, size_t rows, int width) {
    return (View){carve_floats(carver, rows, width), width};
}

static size_t lay_out(ExpertBatch *batch, const DeviceLimits *sizes, size_t rows, char *memory) {
    HostCarver carver = {.data = memory};
    batch->logits = carve_rows(&carver, rows, sizes->experts);
    batch->shared_inner = carve_rows(&carver, rows, 2 * sizes->mlp_width);
    batch->expert_rows = carve_rows(&carver, rows * sizes->top_k, sizes->hidden);
    batch->expert_inner = carve_rows(&carver, rows * sizes->top_k, 2 * sizes->expert_width);
    batch->choices = CARVE(&carver, HostChoice, rows * sizes->top_k);
    batch->first_row = CARVE(&carver, int32_t, sizes->experts + 1);
    batch->touched = CARVE(&carver, bool, sizes->experts);
    batch->products = CARVE(&carver, HostProduct, sizes->experts + 1);
    return carver.used;
}

static size_t batch_bytes(const DeviceLimits *sizes, int rows) {
    ExpertBatch unused;
    return lay_out(&unused, sizes, rows, NULL);
}

size_t feed_forward_shared_bytes(const DeviceLimits *limits) {
    size_t whole = batch_bytes(limits, limits->rows), least = batch_bytes(limits, 1);
    return whole <= BATCH_BYTES ? whole : least > BATCH_BYTES ? least : BATCH_BYTES;
}

static void route_row(const void *context, int row, void *workspace) {
    const ExpertBatch *batch = context;
    const Routing *routing = &batch->args->routing;
    choose_experts(batch->choices + row * routing->top_k, row_of(batch->logits, row),
                   batch->args->router_bias, routing, workspace);
}

static void sort_by_expert(ExpertBatch *batch) {
    int experts = batch->args->routing.experts, top_k = batch->args->routing.top_k;
    int32_t *first_row = batch->first_row;
    memset(first_row, 0, (experts + 1) * sizeof *first_row);
    for (int i = 0; i < batch->rows * top_k; i++) {
        batch->choices[i].place = first_row[batch->choices[i].expert + 1]++;
    }
    for (int expert = 0; expert < experts; expert++) first_row[expert + 1] += first_row[expert];
    for (int i = 0; i < batch->rows * top_k; i++) {
        HostChoice *choice = &batch->choices[i];
        choice->place += first_row[choice->expert];
        batch->touched[choice->expert] = true;
        memcpy(row_of(batch->expert_rows, choice->place), row_of(batch->input, i / top_k),
               batch->hidden * sizeof(float));
    }
}

static void route(CpuDevice *device, ExpertBatch *batch) {
    const Routing *routing = &batch->args->routing;
    HostProduct logits = {batch->input, batch->logits, batch->args->router, batch->rows, false};
    run_products(device, &logits, 1);
    run_tasks(device, route_row, batch, batch->rows,
              (double)batch->rows * routing->experts * routing->top_k * WORK_PER_VALUE);
    sort_by_expert(batch);
}

static View rows_from(View view, int first) {
    return (View){row_of(view, first), view.stride};
}

// Runs one matrix of the shared MLP, given as `shared`, and of every expert that has rows.
static void project(CpuDevice *device, const ExpertBatch *batch, HostProduct shared,
                    HostProduct stack) {
    int count = 0, experts = batch->args->routing.experts;
    if (batch->mlp_width) batch->products[count++] = shared;
    for (int expert = 0; expert < experts; expert++) {
        int first = batch->first_row[expert], rows = batch->first_row[expert + 1] - first;
        if (rows == 0) continue;
        batch->products[count++] = (HostProduct){
            .input = rows_from(stack.input, first),
            .output = rows_from(stack.output, first),
            .weight = weight_in_stack(stack.weight, expert, experts),
            .rows = rows,
        };
    }
    run_products(device, batch->products, count);
}

static void gate_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const ExpertBatch *batch = context;
    int top_k = batch->expert_width ? batch->args->routing.top_k : 0;
    float *inner = row_of(batch->shared_inner, row);
    vector_gate(inner, inner + batch->mlp_width, batch->mlp_width);
    for (int i = 0; i < top_k; i++) {
        inner = row_of(batch->expert_inner, row * top_k + i);
        vector_gate(inner, inner + batch->expert_width, batch->expert_width);
    }
}

static void add_experts_to_row(const void *context, int row, void *workspace) {
    (void)workspace;
    const ExpertBatch *batch = context;
    int top_k = batch->args->routing.top_k;
    float *output = row_of(batch->output, row);
    if (!batch->mlp_width) memset(output, 0, batch->hidden * sizeof(float));
    for (int i = 0; i < top_k; i++) {
        const HostChoice *choice = &batch->choices[row * top_k + i];
        vector_add(output, row_of(batch->expert_rows, choice->place), choice->weight,
                   batch->hidden);
    }
}

static void run_batch(CpuDevice *device, ExpertBatch *batch) {
    const FeedForwardArgs *args = batch->args;
    int rows = batch->rows, top_k = args->routing.top_k;
    double row_work = (double)rows * WORK_PER_VALUE;
    if (args->routing.experts) route(device, batch);
    project(
        device, batch,
        (HostProduct){batch->input, batch->shared_inner, args->shared.gate_up, .rows = rows},
        (HostProduct){batch->expert_rows, batch->expert_inner, .weight = args->experts.gate_up});
    run_tasks(device, gate_row, batch, rows,
              row_work * (batch->mlp_width + top_k * batch->expert_width));
    project(device, batch,
            (HostProduct){batch->shared_inner, batch->output, args->shared.down, .rows = rows},
            (HostProduct){batch->expert_inner, batch->expert_rows, .weight = args->experts.down});
    if (args->routing.experts) {
        run_tasks(device, add_experts_to_row, batch, rows, row_work * top_k * batch->hidden);
    }
}

static DeviceLimits sizes_of(const FeedForwardArgs *args) {
    bool routed = args->routing.experts > 0;
    return (DeviceLimits){
        .hidden = routed ? args->router.columns : args->shared.gate_up.columns,
        .mlp_width = args->shared.down.data ? args->shared.down.columns : 0,
        .experts = args->routing.experts,
        .top_k = routed ? args->routing.top_k : 0,
        .expert_width = routed ? args->experts.down.columns : 0,
    };
}

void cpu_feed_forward(CpuDevice *device, const FeedForwardArgs *args) {
    DeviceLimits sizes = sizes_of(args);
    int live = args->live_rows ? min_int(*args->live_rows, args->rows) : args->rows;
    int step = max_int(live, 1);
    while (step > 1 && batch_bytes(&sizes, step) > BATCH_BYTES) step = divide_up(step, 2);
    if (!scratch_holds(device, &device->shared, batch_bytes(&sizes, step))) return;

    ExpertBatch batch = {.args = args,
                         .hidden = sizes.hidden,
                         .mlp_width = sizes.mlp_width,
                         .expert_width = sizes.expert_width};
    lay_out(&batch, &sizes, step, device->shared.data);
    for (int expert = 0; expert < sizes.experts; expert++) batch.touched[expert] = false;
    for (int first = 0; first < live; first += step) {
        batch.input = rows_from(args->input, first);
        batch.output = rows_from(args->output, first);
        batch.rows = min_int(step, live - first);
        run_batch(device, &batch);
    }
    for (int filler = live; filler < args->rows; filler++) {
        memset(row_of(args->output, filler), 0, sizes.hidden * sizeof(float));
    }
    for (int expert = 0; args->experts_touched && expert < sizes.experts; expert++) {
        *args->experts_touched += batch.touched[expert];
    }
    if (args->next_norm.rows) cpu_norm(device, &args->next_norm);
}
