#include "kernels/cpu/products.h"

#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/small_product.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector.h"

// A task is one tile of the output. It widens TILE_DEPTH columns of its weights at a time, which
// stay in the second-level cache.
enum { TILE_ROWS = 512, TILE_OUTPUTS = 128, TILE_DEPTH = 4 * FP8_BLOCK };
// Tiles of few rows are dot products, and only those of many rows repay OpenBLAS's packing.
enum { MOST_DOT_ROWS = 3, LEAST_DOT_DEPTH = 128, MOST_STRIP_ROWS = 256 };
enum { STRIP_OUTPUTS = 64, STAGED_OUTPUTS = 16 };

enum { WIDENED_FLOATS = TILE_OUTPUTS * TILE_DEPTH }; // the workspace's rounded inputs follow these

size_t product_thread_bytes(void) {
    return sizeof(float) * (WIDENED_FLOATS + TILE_ROWS * TILE_DEPTH);
}

Weight weight_in_stack(Weight stack, int index, int count) {
    stack.rows /= count;
    Weight one = weight_after(&stack, index * stack.rows);
    one.rows = stack.rows;
    return one;
}

static int tile_count(const HostProduct *product) {
    return divide_up(product->rows, TILE_ROWS) * divide_up(product->weight.rows, TILE_OUTPUTS);
}

static double product_work(const HostProduct *product) {
    return (double)(product->rows + WORK_PER_VALUE) * product->weight.rows *
           product->weight.columns;
}

// Outputs `first` to `first + count` of a weight, over `depth` columns from `column`.
typedef struct {
    const Weight *weight;
    int first, count, column, depth;
} Patch;

static Patch part_of(Patch patch, int skipped, int most) {
    patch.first += skipped;
    patch.count = min_int(most, patch.count - skipped);
    return patch;
}

// As [count, depth].
static BlasMatrix widen_patch(Patch patch, float *buffer) {
    const Weight *weight = patch.weight;
    if (patch.depth == weight->columns) {
        weight_rows_to_floats(buffer, weight, patch.first, patch.count);
    } else {
        for (int i = 0; i < patch.count; i++) {
            weight_columns_to_floats(buffer + i * patch.depth, weight, patch.first + i,
                                     patch.column, patch.depth);
        }
    }
    return (BlasMatrix){buffer, patch.depth, false};
}

// Left empty where a strip's weights are not contiguous.
static Region strip_after(Patch strip) {
    const Weight *weight = strip.weight;
    if (strip.depth < weight->columns) return (Region){0};
    size_t row_bytes = weight_row_bytes(weight);
    int first = strip.first + strip.count;
    return (Region){(const char *)weight->data + first * row_bytes,
                    min_int(STRIP_OUTPUTS, weight->rows - first) * row_bytes};
}

// The three ways to multiply. Each gets a `gemm` that lacks its right matrix and columns.
static void multiply_by_dots(Gemm gemm, Patch patch, float *workspace) {
    for (int done = 0; done < patch.count; done += STAGED_OUTPUTS) {
        Patch part = part_of(patch, done, STAGED_OUTPUTS);
        widen_patch(part, workspace);
        for (int row = 0; row < gemm.rows; row++) {
            const float *input = gemm.left.data + row * gemm.left.stride;
            float *output = row_of(gemm.output, row) + done;
            for (int i = 0; i < part.count; i++) {
                float sum = vector_dot(input, workspace + i * patch.depth, patch.depth);
                output[i] = gemm.accumulate ? output[i] + sum : sum;
            }
        }
    }
}

static void multiply_by_strips(Gemm gemm, Patch patch, float *workspace) {
    float *staged = workspace + STRIP_OUTPUTS * TILE_DEPTH;
    for (int done = 0; done < patch.count; done += STRIP_OUTPUTS) {
        Patch strip = part_of(patch, done, STRIP_OUTPUTS);
        for (int i = 0; i < strip.count; i += STAGED_OUTPUTS) {
            Patch part = part_of(strip, i, STAGED_OUTPUTS);
            transpose((View){workspace + i, strip.count}, widen_patch(part, staged), part.count,
                      patch.depth, 1);
        }
        gemm.right = (BlasMatrix){workspace, strip.count, false};
        gemm.columns = strip.count;
        gemm.next = strip_after(strip);
        small_multiply(&gemm);
        gemm.output.data = row_of(gemm.output, 0) + strip.count;
    }
}

static void multiply_by_blas(Gemm gemm, Patch patch, float *workspace) {
    gemm.right = widen_patch(patch, workspace);
    gemm.right.transposed = true;
    gemm.columns = patch.count;
    blas_multiply(&gemm);
}

static BlasMatrix round_inputs(const Gemm *gemm, const Weight *weight, float *buffer) {
    for (int row = 0; row < gemm->rows; row++) {
        round_row_to_fp8(buffer + row * gemm->depth, gemm->left.data + row * gemm->left.stride,
                         gemm->depth, weight->power_of_two_inputs);
    }
    return (BlasMatrix){buffer, gemm->depth, false};
}

static void multiply_tile(const HostProduct *product, int tile, float *workspace) {
    const Weight *weight = &product->weight;
    int across = divide_up(weight->rows, TILE_OUTPUTS), first_row = tile / across * TILE_ROWS;
    Patch patch =
        part_of((Patch){weight, .count = weight->rows}, tile % across * TILE_OUTPUTS, TILE_OUTPUTS);
    if (multiply_few_rows(product, patch.first, patch.count)) return;
    Gemm gemm = {
        .output = {row_of(product->output, first_row) + patch.first, product->output.stride},
        .rows = min_int(TILE_ROWS, product->rows - first_row)};
    for (; patch.column < weight->columns; patch.column += TILE_DEPTH) {
        gemm.depth = patch.depth = min_int(TILE_DEPTH, weight->columns - patch.column);
        gemm.left = (BlasMatrix){row_of(product->input, first_row) + patch.column,
                                 product->input.stride, false};
        if (weight->fp8_inputs) gemm.left = round_inputs(&gemm, weight, workspace + WIDENED_FLOATS);
        gemm.accumulate = product->accumulate || patch.column > 0;
        if (gemm.rows <= MOST_DOT_ROWS && gemm.depth >= LEAST_DOT_DEPTH) {
            multiply_by_dots(gemm, patch, workspace);
        } else if (gemm.rows <= MOST_STRIP_ROWS) {
            multiply_by_strips(gemm, patch, workspace);
        } else {
            multiply_by_blas(gemm, patch, workspace);
        }
    }
}

static void product_task(const void *context, int tile, void *workspace) {
    const HostProduct *product = context;
    for (; tile >= tile_count(product); product++) tile -= tile_count(product);
    multiply_tile(product, tile, workspace);
}

void run_products(CpuDevice *device, const HostProduct *products, int count) {
    int tiles = 0;
    double work = 0;
    for (int i = 0; i < count; i++) {
        tiles += tile_count(&products[i]);
        work += product_work(&products[i]);
    }
    run_tasks(device, product_task, products, tiles, work);
}

void cpu_matmul(CpuDevice *device, const MatmulArgs *args) {
    HostProduct product = {args->input, args->output, args->weight, args->rows, args->accumulate};
    run_products(device, &product, 1);
}

static HostProduct head_product(const HeadMatmulArgs *args, int head) {
    return (HostProduct){
        .input = {head_of(args->input, 0, head), args->input.row_stride},
        .output = {head_of(args->output, 0, head), args->output.row_stride},
        .weight = weight_in_stack(args->weight, head, args->heads),
        .rows = args->rows,
    };
}

static void head_task(const void *context, int index, void *workspace) {
    const HeadMatmulArgs *args = context;
    HostProduct product = head_product(args, index % args->heads);
    multiply_tile(&product, index / args->heads, workspace);
}

void cpu_head_matmul(CpuDevice *device, const HeadMatmulArgs *args) {
    if (args->rope.rows.count) cpu_rope_and_cache(device, &args->rope);
    HostProduct first = head_product(args, 0);
    run_tasks(device, head_task, args, args->heads * tile_count(&first),
              args->heads * product_work(&first));
}
