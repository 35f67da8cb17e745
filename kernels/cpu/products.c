#include "kernels/cpu/products.h"

#include "kernels/convert.h"
#include "kernels/cpu/blas.h"

// A task is one tile of the output. It widens TILE_DEPTH columns of its weights at a time, which
// stay in the second-level cache.
enum { TILE_ROWS = 512, TILE_OUTPUTS = 128, TILE_DEPTH = 4 * FP8_BLOCK };

size_t product_thread_bytes(void) {
    return sizeof(float) * TILE_OUTPUTS * TILE_DEPTH;
}

Weight weight_in_stack(Weight stack, int index, int count) {
    stack.rows /= count;
    size_t first_row = (size_t)index * stack.rows;
    stack.data = (const char *)stack.data + first_row * stack.columns * dtype_size(stack.type);
    if (stack.scales) stack.scales += first_row * divide_up(stack.columns, FP8_BLOCK);
    return stack;
}

static int tile_count(const Product *product) {
    return divide_up(product->rows, TILE_ROWS) * divide_up(product->weight.rows, TILE_OUTPUTS);
}

static double product_work(const Product *product) {
    return (double)(product->rows + WORK_PER_VALUE) * product->weight.rows *
           product->weight.columns;
}

static void multiply_tile(const Product *product, int tile, float *widened) {
    const Weight *weight = &product->weight;
    int across = divide_up(weight->rows, TILE_OUTPUTS);
    int first_row = tile / across * TILE_ROWS, first_output = tile % across * TILE_OUTPUTS;
    Gemm gemm = {
        .output = {row_of(product->output, first_row) + first_output, product->output.stride},
        .rows = min_int(TILE_ROWS, product->rows - first_row),
        .columns = min_int(TILE_OUTPUTS, weight->rows - first_output),
    };
    for (int done = 0; done < weight->columns; done += TILE_DEPTH) {
        gemm.depth = min_int(TILE_DEPTH, weight->columns - done);
        for (int i = 0; i < gemm.columns; i++) {
            weight_columns_to_floats(widened + i * gemm.depth, weight, first_output + i, done,
                                     gemm.depth);
        }
        gemm.left =
            (Matrix){row_of(product->input, first_row) + done, product->input.stride, false};
        gemm.right = (Matrix){widened, gemm.depth, true};
        gemm.accumulate = product->accumulate || done > 0;
        blas_multiply(&gemm);
    }
}

static void product_task(const void *context, int tile, void *workspace) {
    const Product *product = context;
    for (; tile >= tile_count(product); product++) tile -= tile_count(product);
    multiply_tile(product, tile, workspace);
}

void run_products(CpuDevice *device, const Product *products, int count) {
    int tiles = 0;
    double work = 0;
    for (int i = 0; i < count; i++) {
        tiles += tile_count(&products[i]);
        work += product_work(&products[i]);
    }
    run_tasks(device, product_task, products, tiles, work);
}

void cpu_matmul(CpuDevice *device, const MatmulArgs *args) {
    Product product = {args->input, args->output, args->weight, args->rows, args->accumulate};
    run_products(device, &product, 1);
}

static Product head_product(const HeadMatmulArgs *args, int head) {
    return (Product){
        .input = {head_of(args->input, 0, head), args->input.row_stride},
        .output = {head_of(args->output, 0, head), args->output.row_stride},
        .weight = weight_in_stack(args->weight, head, args->heads),
        .rows = args->rows,
    };
}

static void head_task(const void *context, int index, void *workspace) {
    const HeadMatmulArgs *args = context;
    Product product = head_product(args, index % args->heads);
    multiply_tile(&product, index / args->heads, workspace);
}

void cpu_head_matmul(CpuDevice *device, const HeadMatmulArgs *args) {
    Product first = head_product(args, 0);
    run_tasks(device, head_task, args, args->heads * tile_count(&first),
              args->heads * product_work(&first));
}
