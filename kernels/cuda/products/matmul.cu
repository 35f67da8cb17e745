// Dense and per-head products, and the choice of kernel for them.
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/products/product.cuh"

#include <algorithm>

constexpr int MOST_ROWS_FOR_SKINNY_DENSE = 16, MOST_SCALED_ROWS_FOR_SKINNY_DENSE = 8;
constexpr int MOST_ROWS_FOR_GENERAL = 16;
constexpr int MOST_BF16_ROWS_FOR_HOPPER = 64;
// Below this, a product takes as long as its launch, and ours overlap the kernel before.
constexpr int MOST_MEGAFLOPS_FOR_SKINNY = 40;

// A skinny block reads whole rows, so it needs them short to finish as soon as Hopper's kernel.
constexpr size_t MOST_SKINNY_ROW_BYTES = 4096, MOST_SKINNY_BYTES = 12000000;

static bool outgrows_skinny(const Product &product) {
    size_t row_bytes = weight_row_bytes(&product.weight);
    return row_bytes > MOST_SKINNY_ROW_BYTES || row_bytes * product.weight.rows > MOST_SKINNY_BYTES;
}

static bool is_small(const Product &product) {
    double weights = (double)product.weight.rows * product.weight.columns;
    return product.rows <= (product.weight.scales ? MOST_SCALED_ROWS_FOR_SKINNY_DENSE
                                                  : MOST_ROWS_FOR_SKINNY_DENSE) ||
           2 * weights * product.rows <= 1e6 * MOST_MEGAFLOPS_FOR_SKINNY;
}

bool check_weight_type(CudaDevice *device, const Weight &weight) {
    bool fp32 = device->info.dtype == DTYPE_FP32;
    DType scale_type = weight.type == DTYPE_INT4 ? DTYPE_BF16 : DTYPE_FP32;
    if (weight.scales && weight.scale_type != scale_type) {
        device_fail(device, "%s: a GPU takes fp32 scales with FP8, and bf16 ones with INT4",
                    device->operation);
        return false;
    }
    if (fp32 ? weight.type == DTYPE_FP32 : weight.type != DTYPE_FP16) return true;
    device_fail(device, "%s: a GPU that computes in %s takes %s weights", device->operation,
                fp32 ? "fp32" : "bf16", fp32 ? "only fp32" : "no fp16");
    return false;
}

bool prefers_blas(const CudaDevice *device, const Product &product) {
    if (product.weight.type != device->info.dtype) return false;
    if (!suits_tensor_cores(device, product)) return product.rows > MOST_ROWS_FOR_GENERAL;
    return !is_small(product) && (product.rows > MOST_BF16_ROWS_FOR_HOPPER ||
                                  !hopper_kernel_for_dense(device, product).run);
}

static void multiply_with_blas(CudaDevice *device, const Product &product) {
    int inputs = product.weight.columns;
    BlasProduct blas = {};
    blas.input = {product.input.data, product.input.stride, product.input_head_stride};
    blas.weight = {product.weight.data, inputs, (int64_t)product.outputs * inputs};
    blas.output = {product.output.data, product.output.stride, product.output_head_stride};
    blas.rows = product.rows;
    blas.outputs = product.outputs;
    blas.inputs = inputs;
    blas.batches = product.heads;
    blas.accumulate = product.accumulate;
    blas.fp32_output = product.fp32_output;
    blas_multiply(device, blas);
}

// A multiprocessor reads only so fast, so a narrow product takes smaller groups to use more of
// them.
static int skinny_group_rows(const CudaDevice *device, const Product &product) {
    constexpr int block_rows = 16;
    int groups = max_int(device->info.processors / divide_up(product.weight.rows, block_rows), 1);
    return divide_up(product.rows, groups);
}

static ProductKernel own_kernel_for(const CudaDevice *device, const Product &product) {
    if (!suits_tensor_cores(device, product)) return general_kernel();
    if (!is_small(product) || outgrows_skinny(product) || product.weight.fp8_inputs) {
        ProductKernel hopper = hopper_kernel_for_dense(device, product);
        if (hopper.run) return hopper;
    }
    // With few tiles, the tiled kernel would leave most of the card idle.
    constexpr int fewest_outputs_per_processor = 4096;
    bool few_tiles = (int64_t)product.rows * product.outputs <
                     fewest_outputs_per_processor * device->info.processors;
    if (is_small(product) || few_tiles) return skinny_kernel(skinny_group_rows(device, product));
    return tiled_kernel(product.rows * 3 / 4); // an exact count needs no room above it
}

void multiply(CudaDevice *device, Product product, void *room) {
    if (product.rows == 0 || !check_weight_type(device, product.weight)) return;
    bool blas = !product.gated && prefers_blas(device, product);
    ProductKernel kernel = blas ? ProductKernel{} : own_kernel_for(device, product);
    round_input(device, product, product.rows, kernel.pipelined, room);
    if (blas) return multiply_with_blas(device, product);
    kernel.run(device, {{product}, 1}, kernel.group_rows);
}

// 0 if multiply() would use another kernel.
static int skinny_group_rows_if_chosen(CudaDevice *device, const Product &product) {
    if (product.rows == 0 || !check_weight_type(device, product.weight) ||
        prefers_blas(device, product))
        return 0;
    ProductKernel kernel = own_kernel_for(device, product);
    return kernel.run == skinny_kernel(kernel.group_rows).run ? kernel.group_rows : 0;
}

// Rounded inputs borrow the feed-forward scratch, for as many rows at a time as it holds.
void cuda_matmul(CudaDevice *device, const MatmulArgs *args) {
    Product product = {args->input, args->output, args->weight, args->rows, args->weight.rows};
    product.fp32_output = args->fp32_output;
    product.accumulate = args->accumulate;
    if (!product.weight.fp8_inputs) return multiply(device, product, nullptr);
    const Scratch &scratch = device->scratch[SCRATCH_LAYERS];
    size_t fitting = scratch.bytes / rounded_input_bytes(device, 1, product.weight.columns);
    if (fitting == 0)
        return device_fail(device, "matmul: FP8 inputs need more scratch memory than is reserved");
    size_t input_size = dtype_size(device->info.dtype),
           output_size = args->fp32_output ? sizeof(float) : input_size;
    for (int first = 0; first < args->rows; first += product.rows) {
        product.rows = (int)std::min<size_t>(fitting, args->rows - first);
        product.input.data = (char *)args->input.data + first * args->input.stride * input_size;
        product.output.data = (char *)args->output.data + first * args->output.stride * output_size;
        multiply(device, product, scratch.data);
    }
}

void cuda_head_matmul(CudaDevice *device, const HeadMatmulArgs *args) {
    View input = {args->input.data, args->input.row_stride};
    View output = {args->output.data, args->output.row_stride};
    Product product = {input, output, args->weight, args->rows, args->weight.rows / args->heads};
    product.heads = args->heads;
    product.input_head_stride = args->input.head_stride;
    product.output_head_stride = args->output.head_stride;
    if (args->rope.rows.count) {
        int group_rows = skinny_group_rows_if_chosen(device, product);
        if (group_rows) return skinny_product_and_rope(device, product, group_rows, args->rope);
        cuda_rope_and_cache(device, &args->rope);
    }
    multiply(device, product, nullptr);
}
