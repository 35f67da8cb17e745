// Times the attention paths beside the bf16 decode kernel on random data: prefill and verification
// through kv_b_proj, attention over cached heads, and the general kernel.
//
// usage: attention_paths bf16|fp32|cpu [kernels]
// Each cell is the median of graph replays, with another cache for each of a replay's calls so that
// little of it is in L2. With `kernels`, one profiled call follows each cell.
#include "base/memory.h"
#include "base/text.h"
#include "kernels/kernels.h"

#include <stdio.h>

enum { PAGE = 64, REPLAYS = 5, MOST_CALLS = 16 };
#define ROTATED_BYTES 256e6

typedef enum { EXPANDED, HEADS, LATENT } Path;
static const char *const path_names[] = {"expanded", "heads", "latent"};

typedef struct {
    Path path;
    MlaShape shape;
    int batch, query_length, context;
} Cell;

#define SHAPE(head_count, nope_size, value_size)                                                   \
    { .heads = (head_count), .latent = 512, .rope = 64, .nope = (nope_size), .value = (value_size) }
#define V2_LITE SHAPE(16, 128, 128)
#define V3 SHAPE(128, 128, 128)
#define GLM SHAPE(20, 192, 256)
#define BUNDLED SHAPE(16, 32, 16)

static const Cell production_cells[] = {
    {EXPANDED, V2_LITE, 1, 2048, 2048}, {EXPANDED, V2_LITE, 1, 2048, 4096},
    {EXPANDED, GLM, 1, 2048, 4096},     {EXPANDED, V3, 1, 2048, 8192},
    {EXPANDED, V2_LITE, 1, 4, 8192},    {EXPANDED, V2_LITE, 32, 4, 8192},
    {EXPANDED, V3, 8, 4, 8192},         {HEADS, V2_LITE, 1, 2048, 16384},
    {HEADS, GLM, 1, 2048, 16384},       {HEADS, V2_LITE, 1, 1, 1024},
    {HEADS, V2_LITE, 1, 4, 8192},       {HEADS, V2_LITE, 32, 4, 1024},
    {HEADS, V2_LITE, 32, 4, 8192},      {HEADS, V2_LITE, 32, 33, 4096},
    {HEADS, GLM, 32, 4, 4096},          {HEADS, V3, 8, 1, 4096},
};
static const Cell small_cells[] = {
    {LATENT, BUNDLED, 16, 1, 300},   {LATENT, BUNDLED, 16, 4, 300},
    {LATENT, BUNDLED, 16, 11, 300},  {LATENT, BUNDLED, 128, 4, 1024},
    {EXPANDED, BUNDLED, 16, 64, 64}, {EXPANDED, BUNDLED, 4, 512, 512},
    {EXPANDED, BUNDLED, 16, 4, 300}, {HEADS, BUNDLED, 16, 4, 300},
};

static void *random_array(Pool *pool, size_t count, float deviation) {
    DType type = device_info(pool->device)->dtype;
    void *data = pool_allocate(pool, count * dtype_size(type));
    op_fill_random(pool->device, &(FillRandomArgs){data, type, count, pool->bytes, deviation});
    return data;
}

static void *move_to_device(Pool *pool, void *host, size_t bytes) {
    void *data = pool_allocate(pool, bytes);
    device_upload(pool->device, data, host, bytes);
    free(host);
    return data;
}

static Rows causal_rows(Pool *pool, const Cell *cell) {
    Rows rows = {.count = cell->batch * cell->query_length,
                 .span_count = cell->batch,
                 .max_context = cell->context};
    bool prefill = cell->path == EXPANDED || cell->query_length > MAX_QUERY_LENGTH;
    *(prefill ? &rows.prefill_query_length : &rows.decode_query_length) = cell->query_length;
    rows.prefill_context = prefill ? cell->batch * cell->context : 0;
    Span *spans = NEW(Span, cell->batch);
    int32_t *visible = NEW(int32_t, rows.count);
    for (int i = 0; i < cell->batch; i++) {
        spans[i] = (Span){i * cell->query_length, cell->query_length, i,
                          prefill ? PATH_PREFILL : PATH_DECODE};
    }
    for (int row = 0; row < rows.count; row++) {
        visible[row] = cell->context - cell->query_length + 1 + row % cell->query_length;
    }
    rows.spans = move_to_device(pool, spans, cell->batch * sizeof *spans);
    rows.visible = move_to_device(pool, visible, rows.count * sizeof *visible);
    return rows;
}

// Without entries. The request slots' pages are interleaved.
static PagedCache cache_layout(Pool *pool, const Cell *cell) {
    MlaShape shape = cell->shape;
    PagedCache cache = {.pages_per_request = divide_up(cell->context, PAGE), .page_size = PAGE};
    cache.pages = cache.pages_per_request * cell->batch;
    cache.width = cell->path == HEADS ? shape.heads * (shape.nope + shape.rope + shape.value)
                                      : shape.latent + shape.rope;
    int32_t *table = NEW(int32_t, cache.pages);
    for (int i = 0; i < cache.pages; i++) {
        table[i] = i % cache.pages_per_request * cell->batch + i / cache.pages_per_request;
    }
    cache.block_table = move_to_device(pool, table, cache.pages * sizeof *table);
    return cache;
}

static HeadView random_heads(Pool *pool, const Cell *cell, int width) {
    int64_t row = (int64_t)cell->shape.heads * width;
    return (HeadView){random_array(pool, row * cell->batch * cell->query_length, 1), row, width};
}

static int key_width(const Cell *cell) {
    return cell->shape.rope + (cell->path == LATENT ? cell->shape.latent : cell->shape.nope);
}

static int value_width(const Cell *cell) {
    return cell->path == LATENT ? cell->shape.latent : cell->shape.value;
}

static void attend(Device *device, Path path, const AttendExpandedArgs *args) {
    if (path == EXPANDED) {
        op_attend_expanded(device, args);
    } else if (path == HEADS) {
        op_attend_heads(device, &(AttendHeadsArgs){args->query, args->output, args->cache,
                                                   args->rows, args->shape, .scale = args->scale});
    } else {
        op_attend_latent(device, &(AttendLatentArgs){.query = args->query.data,
                                                     .output = args->output.data,
                                                     .cache = args->cache,
                                                     .rows = args->rows,
                                                     .shape = args->shape,
                                                     .scale = args->scale,
                                                     .kernel = DECODE_KERNEL_GENERAL});
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_microseconds(Device *device, Graph *graph) {
    double times[REPLAYS];
    graph_launch(device, graph);
    for (int i = 0; i < REPLAYS; i++) {
        device_mark(device, i);
        graph_launch(device, graph);
    }
    device_mark(device, REPLAYS);
    device_wait(device);
    for (int i = 0; i < REPLAYS; i++) times[i] = device_microseconds_between(device, i, i + 1);
    qsort(times, REPLAYS, sizeof *times, ascending);
    return times[REPLAYS / 2];
}

// Masked scores are not counted.
static double useful_flops(const Cell *cell) {
    MlaShape shape = cell->shape;
    double pairs = cell->query_length * (cell->context - (cell->query_length - 1) / 2.0);
    double per_head = pairs * (key_width(cell) + value_width(cell));
    if (cell->path == EXPANDED) {
        per_head += (double)cell->context * shape.latent * (shape.nope + shape.value);
    }
    return 2 * per_head * shape.heads * cell->batch;
}

static void print_kernel(void *context, const KernelTime *time) {
    (void)context;
    printf("    %-40.40s %9.1f\n", time->kernel, time->microseconds);
}

static void time_cell(Pool *pool, const Cell *cell, bool profile) {
    Device *device = pool->device;
    const DeviceInfo *info = device_info(device);
    MlaShape shape = cell->shape;
    int outputs = shape.heads * (shape.nope + shape.value);
    AttendExpandedArgs args = {.shape = shape, .scale = 0.07f, .rows = causal_rows(pool, cell)};
    args.query = random_heads(pool, cell, key_width(cell));
    args.output = random_heads(pool, cell, value_width(cell));
    args.kv_b = (Weight){.data = random_array(pool, (size_t)outputs * shape.latent, 0.04f),
                         .type = info->dtype,
                         .rows = outputs,
                         .columns = shape.latent};
    args.cache = cache_layout(pool, cell);
    device_reserve_scratch(device, &(DeviceLimits){.rows = args.rows.count,
                                                   .spans = cell->batch,
                                                   .context = cell->context,
                                                   .shape = shape});
    size_t count = (size_t)args.cache.pages * PAGE * args.cache.width;
    double bytes = (double)cell->batch * cell->context * args.cache.width * dtype_size(info->dtype);
    int calls =
        info->kind == DEVICE_CPU ? 1 : min_int(MOST_CALLS, (int)(ROTATED_BYTES / bytes) + 1);
    void *caches[MOST_CALLS];
    for (int i = 0; i < calls; i++) caches[i] = random_array(pool, count, 1);

    graph_begin(device);
    for (int i = 0; i < calls; i++) {
        args.cache.entries = caches[i];
        attend(device, cell->path, &args);
    }
    Graph *graph = graph_end(device);
    if (!graph) return;
    double microseconds = median_microseconds(device, graph) / calls;
    graph_free(device, graph);
    printf("%-8s %5d %4d/%-4d %5d %5d %7d %10.1f %8.3f %10.0f\n", path_names[cell->path],
           shape.heads, key_width(cell), value_width(cell), cell->batch, cell->query_length,
           cell->context, microseconds, useful_flops(cell) / microseconds / 1e6,
           bytes / microseconds / 1e3);
    if (!profile) return;
    profile_begin(device, print_kernel, NULL);
    profile_phase(device, "cell");
    attend(device, cell->path, &args);
    profile_end(device);
}

static bool time_cells(Device *device, const Cell *cells, size_t count, bool profile, Error *err) {
    for (size_t i = 0; i < count; i++) {
        Pool pool = {.device = device};
        time_cell(&pool, &cells[i], profile);
        pool_release(&pool);
        if (!device_check(device, err)) return false;
    }
    return true;
}

static bool run(const char *target, bool profile, Error *err) {
    bool bf16 = string_equals(target, "bf16"), cpu = string_equals(target, "cpu");
    if (!bf16 && !cpu && !string_equals(target, "fp32")) {
        return error_input(err, "usage: attention_paths bf16|fp32|cpu [kernels]");
    }
    Device *device;
    if (!device_open(&device, cpu ? DEVICE_CPU : DEVICE_CUDA, 0, bf16 ? DTYPE_BF16 : DTYPE_FP32,
                     err)) {
        return false;
    }
    Ceilings ceilings = device_ceilings(device);
    printf("%s: reads %.0f GB/s, multiplies %.3f TFLOP/s\n", device_info(device)->name,
           ceilings.bytes_per_second / 1e9, ceilings.flops_per_second / 1e12);
    printf("path     heads key/value batch q_len context         us  TFLOP/s cache GB/s\n");
    bool ok = bf16 ? time_cells(device, production_cells, COUNT_OF(production_cells), profile, err)
                   : time_cells(device, small_cells, COUNT_OF(small_cells), profile, err);
    device_close(device);
    return ok;
}

int main(int count, char **arguments) {
    Error err = {0};
    bool profile = count > 2 && string_equals(arguments[2], "kernels");
    if (!run(count > 1 ? arguments[1] : "", profile, &err)) fprintf(stderr, "%s\n", err.message);
    return (int)err.kind;
}
